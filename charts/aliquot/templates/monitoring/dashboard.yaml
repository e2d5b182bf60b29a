{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "aliquot.monitoring.metadata" (list $ .) | nindent 2 }}
data:
  aliquot.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
