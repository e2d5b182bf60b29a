{{- range $component := list "scheduler" "webhook" "node" }}
{{- $service := list $ $component }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "aliquot.name" $service }}-metrics
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "aliquot.labels" $service | nindent 4 }}
spec:
  clusterIP: None
  # A pod that is not ready is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector:
    {{- include "aliquot.selectorLabels" $service | nindent 4 }}
  ports:
    - {name: metrics, port: 9394, targetPort: status}
{{- end }}
