{{- include "aliquot.checkSharing" . }}
{{- $service := list . "webhook" }}
{{- $name := include "aliquot.name" $service }}
{{- $webhook := .Values.webhook }}
{{- /* On the host's network, 10250 is kubelet's. */}}
{{- $port := ternary 10260 $webhook.port (and (not (empty $webhook.hostNetwork)) (eq (int $webhook.port) 10250)) }}
{{- /* Naming the operator's own policy is no choice, so that is always allowed. */}}
{{- $policies := prepend .Values.enforcement.podPolicies .Values.enforcement.policy | uniq }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "aliquot.metadata" $service | nindent 2 }}
spec:
  replicas: {{ $webhook.replicas }}
  strategy:
    {{- if $webhook.hostNetwork }}
    # An extra replica would need a node whose ports are free.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "aliquot.selectorLabels" $service | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "aliquot.labels" $service | nindent 8 }}
      {{- with $webhook.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "aliquot.podFields" $service | nindent 6 }}
      {{- include "aliquot.spread" $service | nindent 6 }}
      {{- if $webhook.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: webhook
          {{- include "aliquot.image" . | nindent 10 }}
          args:
            - webhook
            - --address=[::]:{{ $port }}
            - --name={{ $name }}
            - --scheduler-name={{ .Values.schedulerName }}
            {{- with (.Values.otherSchedulers).adopt }}
            - --adopt-schedulers={{ join "," . }}
            {{- end }}
            {{- with (.Values.otherSchedulers).leaveAlone }}
            {{- if has $.Values.schedulerName . }}
            {{- fail "otherSchedulers.leaveAlone lists Aliquot's own schedulerName" }}
            {{- end }}
            {{- $labels := list }}
            {{- range $key, $value := $.Values.node.nodeSelector }}
            {{- $labels = append $labels (printf "%s=%s" $key $value) }}
            {{- else }}
            {{- fail "otherSchedulers.leaveAlone needs node.nodeSelector, which says what nodes Aliquot serves" }}
            {{- end }}
            - --leave-schedulers={{ join "," . }}
            - {{ join "," $labels | printf "--own-nodes=%s" | quote }}
            {{- end }}
            - --resource-names={{ include "aliquot.resourceNames" . }}
            - --grant-writer={{ include "aliquot.grantWriter" . }}
            - --pod-compute-policies={{ join "," $policies }}
            {{- if .Values.perContainer | default dict | values | compact }}
            - {{ toJson .Values.perContainer | printf "--per-container=%s" | quote }}
            {{- end }}
            {{- with $webhook.gpuPodRuntimeClassName }}
            - --pod-runtime-class={{ . }}
            {{- end }}
            {{- if $webhook.certManager.enabled }}
            - --tls-dir=/tls
            {{- end }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
          ports:
            - {name: admission, containerPort: {{ $port }}}
            - {name: status, containerPort: 9394}
          {{- include "aliquot.probes" . | nindent 10 }}
          {{- include "aliquot.restricted" . | nindent 10 }}
          resources:
            {{- toYaml $webhook.resources | nindent 12 }}
      {{- if $webhook.certManager.enabled }}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ $name }}-cert-manager}
      {{- end }}
