{{- include "warren.defaults" . -}}
{{- if .Values.definitions.json -}}
# A Secret, because definitions hold password hashes.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "warren.name" . }}-definitions
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
data:
  definitions.json: {{ b64enc .Values.definitions.json }}
{{- end }}
