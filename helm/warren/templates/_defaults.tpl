{{/*
Fills in the values that are missing. Every template that is not a helper starts with this.

`helm upgrade --reuse-values` puts the old chart's values.yaml in place of this chart's, so whatever was added since is
absent. A template cannot read values.yaml, hence the link files/defaults.yaml.
*/}}
{{- define "warren.defaults" -}}
{{- $defaults := .Files.Get "files/defaults.yaml" | fromYaml }}
{{- if not $defaults.replicas }}
  {{- fail "files/defaults.yaml must be a link to values.yaml, or a copy of it." }}
{{- end }}
{{- /* Every version of the chart has these, so what they lack was taken out with null, and must stay out. */}}
{{- $defaults = omit $defaults "resources" "podSecurityContext" "securityContext" }}
{{- $_ := unset $defaults.dashboard "labels" }}
{{- include "warren.fill" (list .Values $defaults) }}
{{- end }}

{{/* Takes a map and its defaults. Unlike `merge`, it keeps false, 0 and "". A `resources` is taken whole or not at all. */}}
{{- define "warren.fill" -}}
{{- $values := first . }}
{{- range $key, $default := last . }}
  {{- $given := index $values $key }}
  {{- if kindIs "invalid" $given }}
    {{- if not (kindIs "invalid" $default) }}{{ $_ := set $values $key $default }}{{ end }}
  {{- else if and (kindIs "map" $default) (ne $key "resources") }}
    {{- include "warren.fill" (list $given $default) }}
  {{- end }}
{{- end }}
{{- end }}
