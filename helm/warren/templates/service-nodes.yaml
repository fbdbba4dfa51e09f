{{- include "warren.defaults" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "warren.name" . }}-nodes
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warren.labels" . | nindent 4 }}
    app.kubernetes.io/component: broker
spec:
  clusterIP: None
  # Nodes must find each other to become ready.
  publishNotReadyAddresses: true
  selector: {{- include "warren.selector" . | nindent 4 }}
  ports:
    - {name: peer, port: 25672, targetPort: peer}
    - {name: metrics, port: 15692, targetPort: metrics}
