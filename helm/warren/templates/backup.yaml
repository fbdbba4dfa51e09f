{{- include "warren.defaults" . -}}
{{- $backup := .Values.backup }}
{{- if $backup.enabled }}
{{- $args := list "backup" (include "warren.backupFolder" .) }}
{{- with int $backup.keep }}{{ $args = printf "--keep=%d" . | append $args }}{{ end }}
{{- $address := printf "- {name: WARREN_ADDRESS, value: %q}" (print (include "warren.host" .) ":50051") }}
{{- $env := list $address "- {name: WARREN_PATIENCE, value: '60'}" (include "warren.loginEnv" .) | join "\n" }}
{{- $mounts := include "warren.clientMounts" . }}
{{- $volumes := include "warren.clientVolumes" . }}
{{- $pod := dict "root" . "component" "backup" "args" $args "env" $env "mounts" $mounts "volumes" $volumes -}}
# A job succeeds only once it has read its backup back and verified it.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "warren.backupName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
spec:
  schedule: {{ quote $backup.schedule }}
  timeZone: {{ quote $backup.timeZone }}
  suspend: {{ or .Values.maintenance $backup.restore | empty | not }}
  concurrencyPolicy: Forbid
  jobTemplate:
    metadata:
      labels: {{- include "warren.labels" . | nindent 8 }}
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: {{ int $backup.timeoutSeconds }}
      template: {{- include "warren.backupPod" $pod | nindent 8 }}
{{- end }}
