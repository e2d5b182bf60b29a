{{- if .Values.podDisruptionBudget.enabled }}
{{- range $component := list "scheduler" "webhook" }}
{{- $service := list $ $component }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "aliquot.metadata" $service | nindent 2 }}
spec:
  # Unlike minAvailable, this lets a node drain when there is only one replica.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "aliquot.selectorLabels" $service | nindent 6 }}
{{- end }}
{{- end }}
