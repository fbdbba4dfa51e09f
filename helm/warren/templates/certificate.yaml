{{- include "warren.defaults" . -}}
{{- if .Values.tls.certManager.issuerRef }}
{{- $name := include "warren.name" . -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ include "warren.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
spec:
  secretName: {{ include "warren.tlsSecret" . }}
  issuerRef: {{- toYaml .Values.tls.certManager.issuerRef | nindent 4 }}
  # Nodes are each other's clients.
  usages: [digital signature, key encipherment, server auth, client auth]
  dnsNames:
    - {{ $name }}
    - {{ $name }}.{{ .Release.Namespace }}
    - {{ $name }}.{{ .Release.Namespace }}.svc
    - {{ include "warren.host" . }}
    - "*.{{ include "warren.domain" . }}"
    {{- range .Values.tls.certManager.dnsNames }}
    - {{ quote . }}
    {{- end }}
{{- end }}
