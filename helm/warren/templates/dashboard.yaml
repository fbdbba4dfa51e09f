{{- include "warren.defaults" . -}}
{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "warren.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labelsWith" (list . .Values.dashboard.labels) | nindent 4 }}
data:
  warren.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
