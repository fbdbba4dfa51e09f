{{- include "warren.defaults" . -}}
{{- $backup := .Values.backup }}
{{- $claim := include "warren.backupClaim" . }}
{{- if and $backup.enabled $claim (not $backup.volume.existingClaim) }}
{{- $pod := include "warren.podSpec" . | fromYaml }}
{{- $container := include "warren.container" . | fromYaml }}
{{- $labels := include "warren.jobLabels" (list . "backup-volume") -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $claim }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
  annotations: {{- include "warren.keepClaim" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $backup.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ $backup.volume.size }}
---
# Most storage classes bind a claim only once a pod uses it, so without this `helm --wait` would wait for the first backup.
apiVersion: batch/v1
kind: Job
metadata:
  # A Job's pod cannot change, so another pod makes another Job.
  name: {{ include "warren.backupName" . }}-{{ list .Chart.Version $pod $container $labels $backup.podAnnotations | toJson | sha256sum | trunc 8 }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      {{- with $backup.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- toYaml $pod | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: backup-volume
          {{- toYaml $container | nindent 10 }}
          command: [sh, -c, "test -w /backups || { echo 'The volume for backups is not writable.'; exit 1; }"]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: backups, mountPath: /backups}
      volumes:
        - name: backups
          persistentVolumeClaim: {claimName: {{ $claim }}}
{{- end }}
