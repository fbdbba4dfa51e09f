{{- include "warren.defaults" . -}}
{{- if not .Values.auth.existingSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "warren.authSecret" .) | dig "data" dict -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "warren.name" . }}-auth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
  annotations:
    # The volumes outlive the release, and their data knows only this password.
    helm.sh/resource-policy: keep
# `helm template` cannot see the old values, and makes new ones. This has Kubernetes refuse those.
immutable: true
data:
  password: {{ get $kept "password" | default (randAlphaNum 32 | b64enc) | quote }}
  cluster-secret: {{ get $kept "cluster-secret" | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
