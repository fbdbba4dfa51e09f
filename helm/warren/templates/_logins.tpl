{{/* Logins by token and by certificate. */}}

{{/*
The file of `serve --config`, or empty if no token is a login. Variables could not hold its two tables.
It is an annotation of the pod, and no ConfigMap. So a change rolls the pods, and one that restarts before its turn
still finds the file that it knows.
*/}}
{{- define "warren.settingsFile" -}}
{{- $auth := dict }}
{{- $files := include "warren.loginFiles" . | fromYaml }}
{{- $oauth := .Values.auth.oauth }}
{{- if $oauth.issuer }}
  {{- $settings := dict "issuer" $oauth.issuer "audience" $oauth.audience }}
  {{- range $value := list "scopesClaim" "usernameClaim" "scopeAliases" "clientId" }}
    {{- with get $oauth $value }}{{ $_ := set $settings (snakecase $value) . }}{{ end }}
  {{- end }}
  {{- if kindIs "string" $oauth.scopePrefix }}{{ $_ := set $settings "scope_prefix" $oauth.scopePrefix }}{{ end }}
  {{- with $oauth.clientScopes }}{{ $_ := set $settings "client_scopes" (join " " .) }}{{ end }}
  {{- with get $files "issuer-ca" }}{{ $_ := set $settings "ca_file" .path }}{{ end }}
  {{- with get $files "client-secret" }}{{ $_ := set $settings "client_secret_file" .path }}{{ end }}
  {{- $_ := set $auth "oauth" $settings }}
{{- end }}
{{- $kubernetes := .Values.auth.kubernetes }}
{{- if $kubernetes.audience }}
  {{- $settings := dict "audience" $kubernetes.audience "credentials_dir" "/etc/warren/kubernetes" }}
  {{- range $value := list "apiServer" "serviceAccounts" }}
    {{- with get $kubernetes $value }}{{ $_ := set $settings (snakecase $value) . }}{{ end }}
  {{- end }}
  {{- $_ := set $auth "kubernetes" $settings }}
{{- end }}
{{- with $auth }}{{ dict "auth" . | toToml }}{{ end }}
{{- end }}

{{/* The files that come from the user's Secrets and ConfigMaps, by volume. Each has a `path` and a `volume`. */}}
{{- define "warren.loginFiles" -}}
{{- $oauth := .Values.auth.oauth }}
{{- $files := dict "issuer-ca" $oauth.ca "client-secret" $oauth.clientSecret "client-ca" .Values.tls.clientCa }}
{{- range $name, $from := $files }}
{{- if or $from.existingSecret $from.existingConfigMap }}
{{- $file := eq $name "client-secret" | ternary "client-secret" "ca.crt" }}
{{- $items := dict "key" $from.key "path" $file | list | toJson }}
{{ $name }}:
  path: /etc/warren/{{ $name }}/{{ $file }}
  volume:
    {{- with $from.existingSecret }}
    secret: {secretName: {{ quote . }}, items: {{ $items }}}
    {{- else }}
    configMap: {name: {{ quote $from.existingConfigMap }}, items: {{ $items }}}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The brokers' volumes for logins, by name. Each is mounted at /etc/warren/NAME. */}}
{{- define "warren.loginVolumes" -}}
{{- range $name, $file := include "warren.loginFiles" . | fromYaml }}
{{ $name }}: {{ toJson $file.volume }}
{{- end }}
{{- if include "warren.settingsFile" . }}
settings:
  downwardAPI:
    items:
      - path: warren.toml
        fieldRef: {fieldPath: "metadata.annotations['warren/settings']"}
{{- end }}
{{- if .Values.auth.kubernetes.audience }}
# The API server shows its keys to any service account. With no audience, the token is one for that server.
kubernetes:
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap:
          name: kube-root-ca.crt
          items: [{key: ca.crt, path: ca.crt}]
{{- end }}
{{- end }}
