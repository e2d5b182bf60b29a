{{- $self := list . "node" -}}
{{- $values := .Values.node -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "aliquot.metadata" $self | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "aliquot.selectorLabels" $self | nindent 6 }}
  # Two agents on one node would take turns at one socket, so there is no surge.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "aliquot.labels" $self | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "aliquot.podFields" $self | nindent 6 }}
      # The driver names processes by PID, and their cgroups say whose they are.
      hostPID: true
      containers:
        - name: node
          {{- include "aliquot.image" . | nindent 10 }}
          args:
            - node
            - --resource-name={{ .Values.resourceNames.gpu }}
            - {{ printf "--device-plugin-dir=%s" $values.devicePluginDir | quote }}
            - {{ printf "--settings=%s" (pick $values "slotsPerCard" "reservedMemory" "hiddenCards" "elastic" "overrides" | toJson) | quote }}
            - --ignored-xids={{ join "," $values.ignoredXids }}
            - --xid-recovery-seconds={{ int $values.xidRecoverySeconds }}
            {{- if $values.evict.overGrant }}
            - --evict-over-grant
            {{- end }}
            {{- if $values.evict.withoutLibrary }}
            - --evict-without-library
            {{- end }}
            - --daemon-set={{ include "aliquot.name" $self }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # NVIDIA's container runtime brings NVML, and no CUDA.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: status, containerPort: 9394}
          {{- include "aliquot.probes" . | nindent 10 }}
          securityContext:
            {{- toYaml $values.securityContext | nindent 12 }}
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          # At the node's own paths, because the agent hands them to kubelet.
          volumeMounts:
            - {name: device-plugins, mountPath: {{ $values.devicePluginDir | quote }}}
            - {name: run, mountPath: /run/aliquot}
      volumes:
        - name: device-plugins
          hostPath: {path: {{ $values.devicePluginDir | quote }}, type: Directory}
        - name: run
          hostPath: {path: /run/aliquot, type: DirectoryOrCreate}
