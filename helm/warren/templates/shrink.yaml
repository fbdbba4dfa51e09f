{{- include "warren.defaults" . -}}
{{- $limit := .Values.hooks.shrinkTimeoutSeconds | int }}
{{- $env := include "warren.hookEnv" . | fromYaml }}
{{- $env = dict "LIMIT_SECONDS" $limit "MOST_REPLICAS" (include "warren.mostReplicas" .) | merge $env -}}
# Always rendered, since a template cannot know the size that a rollback or a GitOps sync starts from.
# It runs again afterwards, for a node that restarted, and so rejoined, between its removal and its pod's deletion.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "warren.name" . }}-shrink
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ include "warren.hookDeadline" . | add $limit }}
  template:
    metadata:
      labels: {{- include "warren.jobLabels" (list . "shrink") | nindent 8 }}
    spec: {{- include "warren.scriptPod" (dict "root" . "library" "status" "script" "shrink" "env" $env) | nindent 6 }}
