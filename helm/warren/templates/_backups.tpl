{{/* At most 52 characters, as a CronJob's name must be. The hash keeps apart releases whose long names start alike. */}}
{{- define "warren.backupName" -}}
{{- $name := include "warren.name" . }}
{{- if gt (len $name) 45 }}{{ $name = print (trunc 38 $name) "-" (sha256sum $name | trunc 6) }}{{ end }}
{{- $name }}-backup
{{- end }}

{{/* The claim that holds the backups. Empty if they are in S3. */}}
{{- define "warren.backupClaim" -}}
{{- if not .Values.backup.s3.url }}
{{- .Values.backup.volume.existingClaim | default (print (include "warren.name" .) "-backups") }}
{{- end }}
{{- end }}

{{/* Ends in a slash, by which `warren` knows a folder. */}}
{{- define "warren.backupFolder" -}}
{{ .Values.backup.s3.url | default "/backups" | trimSuffix "/" }}/
{{- end }}

{{/*
The template of a pod that runs `warren` with the backups in reach. Takes `root`, `component` and `args`, and the
lists `env`, `mounts` and `volumes` as YAML.
*/}}
{{- define "warren.backupPod" -}}
{{- $backup := .root.Values.backup }}
{{- $s3 := $backup.s3 }}
{{- $claim := include "warren.backupClaim" .root -}}
metadata:
  labels: {{- include "warren.jobLabels" (list .root .component) | nindent 4 }}
  {{- with $backup.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- $spec := include "warren.podSpec" .root | fromYaml }}
  {{- with $backup.serviceAccountName }}{{ $_ := set $spec "serviceAccountName" . }}{{ end }}
  {{- toYaml $spec | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: {{ .component }}
      {{- include "warren.container" .root | nindent 6 }}
      args: {{ toJson .args }}
      env:
        {{- .env | nindent 8 }}
        {{- with $s3.endpoint }}
        - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
        {{- end }}
        {{- with $s3.region }}
        - {name: AWS_REGION, value: {{ quote . }}}
        {{- end }}
        {{- if $s3.existingSecret }}
        {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
        - name: {{ . }}
          valueFrom:
            secretKeyRef: {name: {{ quote $s3.existingSecret }}, key: {{ . }}}
        {{- end }}
        {{- end }}
        {{- if $s3.caSecret }}
        - {name: SSL_CERT_FILE, value: /etc/warren/s3/ca.crt}
        {{- end }}
        {{- with $backup.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      resources: {{- toYaml $backup.resources | nindent 8 }}
      volumeMounts:
        {{- .mounts | nindent 8 }}
        {{- if $claim }}
        - {name: backups, mountPath: /backups}
        {{- end }}
        {{- if $s3.caSecret }}
        - {name: s3, mountPath: /etc/warren/s3, readOnly: true}
        {{- end }}
  volumes:
    {{- .volumes | nindent 4 }}
    {{- with $claim }}
    - name: backups
      persistentVolumeClaim: {claimName: {{ quote . }}}
    {{- end }}
    {{- with $s3.caSecret }}
    - name: s3
      secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
    {{- end }}
{{- end }}

{{/* Keeps a claim when the release no longer has it. */}}
{{- define "warren.keepClaim" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
{{- end }}

{{/* Takes `root`, and the live `pods` (a StatefulSet) and restoring `job`, each empty if there is none. */}}
{{- define "warren.checkRestore" -}}
{{- $restore := .root.Values.backup.restore }}
{{- if and $restore (dig "spec" "replicas" 0 .pods) }}
  {{- fail "backup.restore is for a new release, and this one has pods. Install another, or uninstall this one and delete its nodes' claims." }}
{{- end }}
{{- if and (not $restore) .job (not (dig "status" "succeeded" 0 .job)) }}
  {{- fail (printf "The restore has not succeeded, so the pods would start without its data. See: kubectl --namespace %s logs job/%s" .root.Release.Namespace .job.metadata.name) }}
{{- end }}
{{- end }}
