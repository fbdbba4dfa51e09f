{{/* At most 52 characters, since Kubernetes adds 11 to a StatefulSet's name in a label. */}}
{{- define "warren.name" -}}
{{- $name := contains "warren" .Release.Name | ternary .Release.Name (print .Release.Name "-warren") }}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 52 | trimSuffix "-" }}
{{- end }}

{{/* Node N is the pod NAME-N under this domain. */}}
{{- define "warren.domain" -}}
{{ include "warren.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "warren.host" -}}
{{ include "warren.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "warren.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "warren.authSecret" -}}
{{ .Values.auth.existingSecret | default (print (include "warren.name" .) "-auth") }}
{{- end }}

{{/* Empty without TLS. */}}
{{- define "warren.tlsSecret" -}}
{{ if .Values.tls.certManager.issuerRef }}{{ include "warren.name" . }}-tls{{ else }}{{ .Values.tls.existingSecret }}{{ end }}
{{- end }}

{{/* Empty without definitions. */}}
{{- define "warren.definitionsSecret" -}}
{{ if .Values.definitions.json }}{{ include "warren.name" . }}-definitions{{ else }}{{ .Values.definitions.existingSecret }}{{ end }}
{{- end }}

{{/* Every pod of the release, with those of its jobs. */}}
{{- define "warren.releaseSelector" -}}
app.kubernetes.io/name: warren
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "warren.selector" -}}
{{ include "warren.releaseSelector" . }}
app.kubernetes.io/component: broker
{{- end }}

{{- define "warren.labels" -}}
{{ include "warren.releaseSelector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" }}
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes the root and a component. The labels of a job's pod, which no selector of the brokers matches. */}}
{{- define "warren.jobLabels" -}}
{{ include "warren.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- with (first .).Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes the root and the labels by which something selects an object. Those win over `commonLabels`. */}}
{{- define "warren.labelsWith" -}}
{{- $common := (first .).Values.commonLabels }}
{{- $labels := include "warren.labels" (first .) | fromYaml }}
{{- range $key, $value := last . }}
  {{- if or (hasKey $common $key) (not (hasKey $labels $key)) }}{{ $_ := set $labels $key $value }}{{ end }}
{{- end }}
{{- toYaml $labels }}
{{- end }}
