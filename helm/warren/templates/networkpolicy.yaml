{{- include "warren.defaults" . -}}
{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "warren.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "warren.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 25672
      from:
        - podSelector:
            matchLabels: {{- include "warren.selector" . | nindent 14 }}
    - ports:
        {{- range include "warren.clientPorts" . | fromYaml }}
        - port: {{ . }}
        {{- end }}
      {{- with .Values.networkPolicy.clientsFrom }}
      from:
        - podSelector:
            matchLabels: {{- include "warren.releaseSelector" $ | nindent 14 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - port: 15692
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
