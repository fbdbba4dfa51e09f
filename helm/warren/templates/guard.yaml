{{- include "warren.defaults" . -}}
{{- /* Maintenance is meant to stop every node, a restore has no nodes, and one node has no majority to keep. */}}
{{- if and (not .Values.maintenance) (not .Values.backup.restore) (gt (int .Values.replicas) 1) }}
{{- $name := include "warren.name" . }}
{{- $present := dict "configMapKeyRef" (dict "name" (print $name "-peers") "key" "pods" "optional" true) }}
{{- $env := include "warren.hookEnv" . | fromYaml }}
{{- $env = dict "PRESENT_PODS" $present "NEW_PODS" (include "warren.podsChecksum" .) | merge $env }}
{{- $_ := set $env "ACCEPT_OUTAGE" (.Values.acceptOutage | default "") }}
{{- $_ = lookup "apps/v1" "StatefulSet" .Release.Namespace $name | include "warren.lastReplaced" | set $env "LAST_REPLACED" -}}
# Not before a rollback, which takes no values and so could not be told to go ahead.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-guard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    # Before any member is removed.
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ include "warren.hookDeadline" . }}
  template:
    metadata:
      labels: {{- include "warren.jobLabels" (list . "guard") | nindent 8 }}
    spec: {{- include "warren.scriptPod" (dict "root" . "library" "status" "script" "guard" "env" $env) | nindent 6 }}
{{- end }}
