{{- include "warren.defaults" . -}}
{{- $peers := list }}
{{- range $node := untilStep 1 (add1 .Values.replicas | int) 1 }}
  {{- $peers = printf "%d=%s-%d.%s:25672" $node (include "warren.name" $) $node (include "warren.domain" $) | append $peers }}
{{- end -}}
# Kept out of the pod template, so that scaling restarts no pod. Running nodes learn of members from the log.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "warren.name" . }}-peers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
data:
  peers: {{ join "," $peers }}
  # The next upgrade's guard reads this before it is replaced, to tell whether pods would restart.
  pods: {{ include "warren.podsChecksum" . }}
