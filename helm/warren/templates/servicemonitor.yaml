{{- include "warren.defaults" . -}}
{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "warren.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  # The headless Service, which also has the nodes that are not ready.
  selector:
    matchLabels: {{- include "warren.selector" . | nindent 6 }}
  endpoints:
    {{- range .Values.serviceMonitor.perQueue | ternary (list "/metrics" "/metrics/detailed") (list "/metrics") }}
    - port: metrics
      path: {{ . }}
      interval: {{ $.Values.serviceMonitor.interval }}
      {{- if eq . "/metrics/detailed" }}
      params:
        family: [queue_coarse_metrics, queue_metrics, consumer_metrics]
      {{- end }}
      {{- with include "warren.metricsTls" $ }}
      scheme: https
      tlsConfig:
        serverName: {{ include "warren.host" $ }}
        ca:
          secret: {name: {{ . }}, key: ca.crt}
      {{- end }}
    {{- end }}
{{- end }}
