{{/* The settings that the chart makes itself. values.schema.json keeps them out of `settings`. */}}
{{- define "warren.ownSettings" -}}
{{- $tls := include "warren.tlsSecret" . -}}
node:
  data_dir: /var/lib/warren
amqp:
  listen: "{{ .Values.listenAddress }}:5672"
  tls_listen: "{{ .Values.listenAddress }}:5671"
grpc:
  listen: "{{ .Values.listenAddress }}:50051"
http:
  listen: "{{ .Values.listenAddress }}:15672"
metrics:
  listen: "{{ .Values.listenAddress }}:15692"
auth:
  default_user: {{ .Values.auth.username | quote }}
  default_password_file: /etc/warren/auth/password
  {{- if .Values.auth.certificateLogin }}
  certificate_login: common_name
  {{- end }}
cluster:
  name: {{ dig "cluster" "name" (include "warren.name" .) .Values.settings | quote }}
  listen: "{{ .Values.listenAddress }}:25672"
  secret_file: /etc/warren/auth/cluster-secret
  {{- range $value, $setting := dict "replicas" "replicas" "groups" "groups" "moveRate" "move_rate" }}
  {{- with get $.Values.cluster $value }}
  {{ $setting }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- if and $tls .Values.tls.betweenNodes }}
  tls_certificate: /etc/warren/tls/tls.crt
  tls_key: /etc/warren/tls/tls.key
  tls_ca: /etc/warren/tls/ca.crt
  {{- end }}
{{- if $tls }}
tls:
  certificate: /etc/warren/tls/tls.crt
  key: /etc/warren/tls/tls.key
  {{- with get (include "warren.loginFiles" . | fromYaml) "client-ca" }}
  client_ca: {{ .path }}
  {{- end }}
{{- end }}
{{- if include "warren.definitionsSecret" . }}
definitions:
  file: /etc/warren/definitions/definitions.json
{{- end }}
{{- end }}

{{- define "warren.mostReplicas" -}}
100
{{- end }}

{{/* The field of its pod that holds a node's zone, or else empty. A label that the pod lacks reads as no zone. */}}
{{- define "warren.zoneField" -}}
{{- $field := .Values.cluster.zoneFrom }}
{{- if and (not $field) .Values.cluster.replicas -}}
metadata.labels['topology.kubernetes.io/zone']
{{- else if and $field (ne $field "none") }}
{{- $field }}
{{- end }}
{{- end }}

{{/* An affinity, because a spread constraint beside the one for zones would be ignored on nodes that have no zone. */}}
{{- define "warren.nodeSpread" -}}
{{- $selector := dict "matchLabels" (include "warren.selector" . | fromYaml) }}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $selector | toJson }}
{{- if eq .Values.spread.nodes "required" }}
podAntiAffinity:
  requiredDuringSchedulingIgnoredDuringExecution: [{{ $term }}]
{{- else if eq .Values.spread.nodes "preferred" }}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {{ $term }}}]
{{- end }}
{{- end }}

{{/* Changes just when Kubernetes would replace the pods. The prefix keeps --set from reading it as a number. */}}
{{- define "warren.podsChecksum" -}}
{{- $pods := include (print .Template.BasePath "/statefulset.yaml") . | fromYaml -}}
pods-{{ toJson $pods.spec.template | sha256sum | trunc 12 }}
{{- end }}

{{/* Takes a live StatefulSet. The number of the pod that its unfinished rollout has reached, or else empty. */}}
{{- define "warren.lastReplaced" -}}
{{- $status := .status | default dict }}
{{- if and $status.updatedReplicas (ne $status.currentRevision $status.updateRevision) }}
{{- sub .spec.replicas $status.updatedReplicas | add1 }}
{{- end }}
{{- end }}

{{/* The spec of a node's claim. */}}
{{- define "warren.dataClaim" -}}
accessModes: [ReadWriteOnce]
{{- with .Values.persistence.storageClass }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests:
    storage: {{ .Values.persistence.size }}
{{- end }}
