# kube-scheduler fills it in. It is here so that an uninstall removes it.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "aliquot.metadata" (list . "scheduler") | nindent 2 }}
