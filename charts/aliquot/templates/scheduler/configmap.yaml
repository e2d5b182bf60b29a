apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "aliquot.metadata" (list . "scheduler") | nindent 2 }}
data:
  config.yaml: |
    {{- include "aliquot.kubeSchedulerConfig" . | nindent 4 }}
