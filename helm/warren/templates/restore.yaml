{{- include "warren.defaults" . -}}
{{- /*
While `backup.restore` is set the StatefulSet has no pods, so none can found an empty cluster. The restore is a Job, and
no part of a node's pod, so no restart or lost volume can ever repeat it.
*/}}
{{- $name := include "warren.name" . }}
{{- $pods := lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- $job := lookup "batch/v1" "Job" .Release.Namespace (print $name "-restore") }}
{{- include "warren.checkRestore" (dict "root" . "pods" $pods "job" $job) }}
{{- with $backup := .Values.backup.restore }}
{{- $place := print (include "warren.backupFolder" $) (eq $backup "latest" | ternary "" $backup) }}
{{- $pod := dict "root" $ "component" "restore" "args" (list "restore" $place) }}
{{- range list "Env" "Mounts" "Volumes" }}
  {{- $_ := include (print "warren.restore" .) $ | set $pod (lower .) }}
{{- end -}}
# The claim that the StatefulSet would make for node 1, and will take as it finds it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-{{ $name }}-1
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "warren.labels" $ | nindent 4 }}
    app.kubernetes.io/component: broker
  annotations: {{- include "warren.keepClaim" $ | nindent 4 }}
spec: {{- include "warren.dataClaim" $ | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-restore
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "warren.labels" $ | nindent 4 }}
spec:
  backoffLimit: 0
  template: {{- include "warren.backupPod" $pod | nindent 4 }}
{{- end }}

{{- /* What `warren restore` must know of node 1. */}}
{{- define "warren.restoreEnv" -}}
- {name: WARREN__NODE__ID, value: "1"}
- {name: WARREN__NODE__DATA_DIR, value: /var/lib/warren}
- {name: WARREN__CLUSTER__SECRET_FILE, value: /etc/warren/auth/cluster-secret}
- name: WARREN__CLUSTER__PEERS
  valueFrom:
    configMapKeyRef: {name: {{ include "warren.name" . }}-peers, key: peers}
{{- end }}

{{- define "warren.restoreMounts" -}}
- {name: data, mountPath: /var/lib/warren}
- {name: auth, mountPath: /etc/warren/auth, readOnly: true}
{{- end }}

{{- define "warren.restoreVolumes" -}}
- name: data
  persistentVolumeClaim: {claimName: data-{{ include "warren.name" . }}-1}
- name: auth
  secret:
    secretName: {{ include "warren.authSecret" . }}
    items: [{key: cluster-secret, path: cluster-secret}]
{{- end }}
