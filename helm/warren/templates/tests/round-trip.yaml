{{- include "warren.defaults" . -}}
{{- $env := dict "WARREN_ADDRESS" (print (include "warren.host" .) ":50051") "WARREN_PATIENCE" 30 -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "warren.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warren.labels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
spec: {{- include "warren.scriptPod" (dict "root" . "script" "round-trip" "env" $env) | nindent 2 }}
