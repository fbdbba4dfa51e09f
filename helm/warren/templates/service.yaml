{{- include "warren.defaults" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "warren.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.externalTrafficPolicy }}
  externalTrafficPolicy: {{ . }}
  {{- end }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "warren.selector" . | nindent 4 }}
  ports:
    {{- range $port, $number := include "warren.clientPorts" . | fromYaml }}
    - name: {{ $port }}
      port: {{ $number }}
      targetPort: {{ $port }}
      {{- /* Service meshes would go by the name, and take TLS for plain text. */}}
      {{- if or (and (eq $port "grpc") (include "warren.grpcTls" $)) (eq $port "amqps") }}
      appProtocol: tls
      {{- else if and (eq $port "http") (include "warren.httpTls" $) }}
      appProtocol: https
      {{- end }}
    {{- end }}
