{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $all := (first ($.Files.Get "files/alerts.yaml" | fromYaml).groups).rules }}
{{- $names := list }}
{{- $rules := list }}
{{- $except := .except }}
{{- range $all }}
{{- $names = append $names .alert }}
{{- if not (has .alert $except) }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
{{- range $except }}
{{- if not (has . $names) }}
{{- fail (printf "monitoring.alerts.except: %q is not one of %s" . (join ", " $names)) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "aliquot.monitoring.metadata" (list $ .) | nindent 2 }}
spec:
  groups:
    - name: aliquot
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}
