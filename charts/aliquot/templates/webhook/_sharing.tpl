{{/* Refuses a default of concurrent sharing that no node offers, since the pods that got it would wait for ever. */}}
{{- define "aliquot.checkSharing" -}}
{{- $isOffered := .Values.node.concurrent }}
{{- range .Values.node.overrides }}
{{- $isOffered = or $isOffered .concurrent }}
{{- end }}
{{- $defaults := dict "perContainer" .Values.perContainer }}
{{- range $name, $own := (.Values.perContainer).namespaces }}
{{- $_ := set $defaults (printf "perContainer.namespaces.%s" $name) $own }}
{{- end }}
{{- range $path, $values := $defaults }}
{{- if and (not $isOffered) (eq (($values).sharing | default "") "concurrent") }}
{{- fail (printf "%s.sharing is concurrent, which no node offers; set node.concurrent, or concurrent in an entry of node.overrides" $path) }}
{{- end }}
{{- end }}
{{- end }}
