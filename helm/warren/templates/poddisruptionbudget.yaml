{{- include "warren.defaults" . -}}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "warren.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
spec:
  # However many nodes there are, any two may be the majority of a group of three.
  maxUnavailable: 1
  # A pod that is not ready may still vote in some groups, so it too may go only while all the others are ready.
  unhealthyPodEvictionPolicy: IfHealthyBudget
  selector:
    matchLabels: {{- include "warren.selector" . | nindent 6 }}
{{- end }}
