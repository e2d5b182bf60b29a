{{- if .Values.webhook.certManager.enabled }}
{{- $service := list . "webhook" }}
{{- $name := include "aliquot.name" $service }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" $name }}
# An authority that outlives its certificates, so that a renewal leaves the caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-root
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "aliquot.labels" $service | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-root
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "aliquot.labels" $service | nindent 4 }}
spec:
  isCA: true
  commonName: Aliquot webhook authority
  duration: 87600h0m0s
  secretName: {{ $name }}-root
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "aliquot.metadata" $service | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-root}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "aliquot.metadata" $service | nindent 2 }}
spec:
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  secretName: {{ $name }}-cert-manager
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ toJson $issuer }}
{{- end }}
