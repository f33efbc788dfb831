{{/* The tiers with their defaults filled in, as a JSON list. `merge` would drop a 0 or a false. */}}
{{- define "backroom.tiers" -}}
{{- $defaults := .Values.tierDefaults -}}
{{- /* An ingress controller has no fixed address. Any other type of Service lets outsiders past it. */ -}}
{{- $proxied := and .Values.studio.ingress.enabled (eq .Values.studio.service.type "ClusterIP") -}}
{{- $tiers := list -}}
{{- range $given := .Values.tiers -}}
  {{- $tier := deepCopy $defaults -}}
  {{- range $key, $value := $given }}{{ $_ := set $tier $key $value }}{{ end -}}
  {{- $settings := deepCopy ($defaults.settings | default dict) -}}
  {{- range $key, $value := $given.settings }}{{ $_ := set $settings $key $value }}{{ end -}}
  {{- $_ := set $tier "settings" $settings -}}
  {{- $_ := set $tier "env" (concat ($defaults.env | default list) ($given.env | default list)) -}}
  {{- $_ := set $tier "studio" (or (empty $given.roles) (has "studio" $given.roles)) -}}
  {{- if and $proxied $tier.studio (not $settings.trusted_proxy) }}{{ $_ := set $settings "trusted_proxy" "*" }}{{ end -}}
  {{- $tiers = append $tiers $tier -}}
{{- end -}}
{{- toJson $tiers -}}
{{- end }}

{{/* The name of the first tier that serves the studio, or nothing. */}}
{{- define "backroom.studioTier" -}}
{{- $names := list -}}
{{- range include "backroom.tiers" . | fromJsonArray }}{{ if .studio }}{{ $names = append $names .name }}{{ end }}{{ end -}}
{{- first $names | default "" -}}
{{- end }}
