{{/* What the pods of the brokers and of the jobs have in common. */}}
{{- define "warren.podSpec" -}}
# Service links would be variables named WARREN_*.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "warren.container" -}}
image: {{ include "warren.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Logs the command line in as the administrator. */}}
{{- define "warren.loginEnv" -}}
- name: WARREN_USER
  value: {{ .Values.auth.username | quote }}
- name: WARREN_PASSWORD_FILE
  value: /etc/warren/auth/password
{{- if include "warren.grpcTls" . }}
- name: WARREN_TLS_CA
  value: /etc/warren/tls/ca.crt
{{- if dig "tls" "require_client_certificate" false .Values.settings }}
- name: WARREN_TLS_CERTIFICATE
  value: /etc/warren/tls/tls.crt
- name: WARREN_TLS_KEY
  value: /etc/warren/tls/tls.key
{{- end }}
{{- end }}
{{- end }}

{{/* What files/status.sh needs. */}}
{{- define "warren.hookEnv" -}}
REPLICAS: {{ .Values.replicas | quote }}
NAME: {{ include "warren.name" . | quote }}
NAMESPACE: {{ .Release.Namespace | quote }}
DOMAIN: {{ include "warren.domain" . | quote }}
WAIT_SECONDS: {{ .Values.hooks.waitSeconds | int | quote }}
{{- end }}

{{/* Seconds for a hook to start, to wait for `hooks.waitSeconds`, and to time out on each node twice. */}}
{{- define "warren.hookDeadline" -}}
{{ add 240 (include "warren.hookEnv" . | fromYaml).WAIT_SECONDS (mul 10 .Values.replicas) }}
{{- end }}

{{/*
The spec of a pod that runs a script from files/ with the command line. Takes `root`, `script`, `env`, and
perhaps a `library` to put before the script. A map in `env` is a `valueFrom`.
*/}}
{{- define "warren.scriptPod" -}}
{{- $script := .script }}
{{- $files := list .library .script | compact }}
{{- $env := .env }}
{{- with .root -}}
{{ include "warren.podSpec" . }}
restartPolicy: Never
containers:
  - name: {{ $script }}
    {{- include "warren.container" . | nindent 4 }}
    command:
      - sh
      - -c
      - |
        {{- range $files }}
        {{- $.root.Files.Get (printf "files/%s.sh" .) | trim | nindent 8 }}
        {{- end }}
    env:
      {{- include "warren.loginEnv" . | nindent 6 }}
      {{- range $name, $value := $env }}
      - name: {{ $name }}
        {{- if kindIs "map" $value }}
        valueFrom: {{ toJson $value }}
        {{- else }}
        value: {{ quote $value }}
        {{- end }}
      {{- end }}
    resources:
      requests: {cpu: 10m, memory: 64Mi}
      limits: {memory: 64Mi}
    volumeMounts: {{- include "warren.clientMounts" . | nindent 6 }}
volumes: {{- include "warren.clientVolumes" . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The files that warren.loginEnv names. */}}
{{- define "warren.clientMounts" -}}
- {name: auth, mountPath: /etc/warren/auth, readOnly: true}
{{- if include "warren.grpcTls" . }}
- {name: tls, mountPath: /etc/warren/tls, readOnly: true}
{{- end }}
{{- end }}

{{/* The Secrets are optional, because a hook may run before the release has made them. */}}
{{- define "warren.clientVolumes" -}}
- name: auth
  secret:
    secretName: {{ include "warren.authSecret" . }}
    items: [{key: password, path: password}]
    optional: true
{{- with include "warren.grpcTls" . }}
- name: tls
  secret: {secretName: {{ . }}, optional: true}
{{- end }}
{{- end }}

{{/* Takes the root and the user's containers. One with no security context gets Warren's, to keep the pod restricted. */}}
{{- define "warren.extraContainers" -}}
{{- $context := (first .).Values.securityContext }}
{{- $containers := list }}
{{- range last . }}
  {{- $container := deepCopy . }}
  {{- if and $context (not (hasKey . "securityContext")) }}{{ $_ := set $container "securityContext" $context }}{{ end }}
  {{- $containers = append $containers $container }}
{{- end }}
{{- toYaml $containers }}
{{- end }}
