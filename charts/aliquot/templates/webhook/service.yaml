apiVersion: v1
kind: Service
metadata:
  {{- include "aliquot.metadata" (list . "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "aliquot.selectorLabels" (list . "webhook") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: admission}
