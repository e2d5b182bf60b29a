{{/* An object's metadata, with the labels by which Prometheus or Grafana finds it. Takes (list $ ITS_VALUES). */}}
{{- define "aliquot.monitoring.metadata" -}}
{{- $service := list (first .) "monitoring" -}}
name: {{ include "aliquot.name" $service }}
namespace: {{ quote (first .).Release.Namespace }}
labels:
  {{- merge (dict) (last .).labels (include "aliquot.labels" $service | fromYaml) | toYaml | nindent 2 }}
{{- end }}
