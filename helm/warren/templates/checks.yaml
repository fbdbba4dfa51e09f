{{- include "warren.defaults" . -}}
{{- /* Mistakes that values.schema.json cannot see, or could not explain. This renders nothing. */}}
{{- $replicas := int .Values.replicas }}
{{- $tls := include "warren.tlsSecret" . }}
{{- $clientCertificates := dig "tls" "require_client_certificate" false .Values.settings }}
{{- $files := include "warren.loginFiles" . | fromYaml }}
{{- $clientCa := or (get $files "client-ca") (dig "tls" "client_ca" "" .Values.settings) }}
{{- $oauth := .Values.auth.oauth }}
{{- $copies := .Values.cluster.replicas }}
{{- $most := include "warren.mostReplicas" . | int }}

{{- if lt $replicas 1 }}
  {{- fail (printf "replicas is %d, and must be 1, or from 3 to %d. To stop Warren and keep its data, set maintenance=true." $replicas $most) }}
{{- else if gt $replicas $most }}
  {{- fail (printf "replicas is %d, and must be 1, or from 3 to %d." $replicas $most) }}
{{- else if eq $replicas 2 }}
  {{- fail (printf "replicas is 2, and must be 1, or from 3 to %d. Warren needs a majority, so 2 nodes survive no failure." $most) }}
{{- end }}

{{- if kindIs "invalid" $copies }}
  {{- if eq (mod $replicas 2) 0 }}
    {{- fail (printf "replicas is %d, and must be odd unless cluster.replicas is set. With every message on every node, %d nodes survive no more failures than %d, and hold no more." $replicas $replicas (sub $replicas 1)) }}
  {{- end }}
{{- else }}
  {{- $copies = int $copies }}
  {{- if lt $copies 1 }}
    {{- fail (printf "cluster.replicas is %d, and must be at least 1. For a replica on every node, set it to null." $copies) }}
  {{- else if eq (mod $copies 2) 0 }}
    {{- fail (printf "cluster.replicas is %d, and must be odd. A group needs a majority, so %d replicas survive no more failures than %d." $copies $copies (sub $copies 1)) }}
  {{- else if gt $copies $replicas }}
    {{- fail (printf "cluster.replicas is %d, and must not be more than replicas, which is %d. Each replica of a virtual host needs a node of its own." $copies $replicas) }}
  {{- end }}
{{- end }}

{{- if regexMatch "^[0-9]" (include "warren.name" .) }}
  {{- fail "The name of a Service must start with a letter: choose another release name, or set fullnameOverride." }}
{{- end }}

{{- if eq .Values.auth.username "guest" }}
  {{- fail "auth.username must not be guest, who may log in only from loopback." }}
{{- end }}

{{- if and .Values.definitions.json .Values.definitions.existingSecret }}
  {{- fail "definitions.json and definitions.existingSecret exclude each other." }}
{{- end }}
{{- with .Values.definitions.json }}
  {{- with (trimPrefix "\ufeff" . | fromJson).Error }}
    {{- fail (printf "definitions.json is not a JSON object: %s. Give a file with --set-file." .) }}
  {{- end }}
{{- end }}

{{- if and .Values.tls.existingSecret .Values.tls.certManager.issuerRef }}
  {{- fail "tls.existingSecret and tls.certManager.issuerRef exclude each other." }}
{{- end }}
{{- if and (not $tls) (or .Values.settings.tls (not (dig "amqp" "plain" true .Values.settings))) }}
  {{- fail "settings.tls and settings.amqp.plain=false need a certificate: set tls.existingSecret or tls.certManager.issuerRef." }}
{{- end }}
{{- if and (not $tls) (or .Values.auth.certificateLogin $clientCa) }}
  {{- fail "auth.certificateLogin and tls.clientCa need a certificate: set tls.existingSecret or tls.certManager.issuerRef." }}
{{- end }}
{{- if and (get $files "client-ca") (dig "tls" "client_ca" "" .Values.settings) }}
  {{- fail "tls.clientCa and settings.tls.client_ca exclude each other." }}
{{- end }}
{{- if and .Values.auth.certificateLogin (not $clientCa) }}
  {{- fail "auth.certificateLogin needs tls.clientCa, the authorities whose certificates name users." }}
{{- end }}
{{- if and $clientCertificates (not $clientCa) }}
  {{- fail "settings.tls.require_client_certificate needs settings.tls.client_ca, such as /etc/warren/tls/ca.crt, or tls.clientCa." }}
{{- end }}
{{- if and $clientCertificates (include "warren.metricsTls" .) }}
  {{- fail "settings.metrics.tls and settings.tls.require_client_certificate exclude each other: probes show no certificate." }}
{{- end }}

{{- range $value, $from := dict "auth.oauth.ca" $oauth.ca "tls.clientCa" .Values.tls.clientCa }}
  {{- if and $from.existingSecret $from.existingConfigMap }}
    {{- fail (printf "%s.existingSecret and %s.existingConfigMap exclude each other." $value $value) }}
  {{- end }}
{{- end }}

{{- if and .Values.auth.kubernetes.serviceAccounts (not .Values.auth.kubernetes.audience) }}
  {{- fail "auth.kubernetes.serviceAccounts needs auth.kubernetes.audience, such as warren." }}
{{- end }}
{{- if or $oauth.issuer $oauth.audience $oauth.scopeAliases $oauth.clientId (get $files "issuer-ca") }}
  {{- if not (and $oauth.issuer $oauth.audience) }}
    {{- fail "auth.oauth.issuer and auth.oauth.audience are both required." }}
  {{- end }}
{{- end }}
{{- if and (get $files "client-secret") (not $oauth.clientId) }}
  {{- fail "auth.oauth.clientSecret needs auth.oauth.clientId." }}
{{- end }}
{{- $prefix := kindIs "string" $oauth.scopePrefix | ternary $oauth.scopePrefix (print $oauth.audience ".") }}
{{- $scope := "(?s)^(tag:.+|(configure|write|read):[^/]*/[^/]*(/[^/]*)?)$" }}
{{- range $alias, $scopes := $oauth.scopeAliases }}
  {{- range $scopes }}
    {{- if not (and (hasPrefix $prefix .) (trimPrefix $prefix . | regexMatch $scope)) }}
      {{- fail (printf "auth.oauth.scopeAliases: %q of %q is no scope, such as %sread:VHOST/NAME." . $alias $prefix) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $account, $scopes := .Values.auth.kubernetes.serviceAccounts }}
  {{- if not (regexMatch "^[a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*$" $account) }}
    {{- fail (printf "auth.kubernetes.serviceAccounts: %q is not of the form NAMESPACE/NAME." $account) }}
  {{- end }}
  {{- range $scopes }}
    {{- if not (regexMatch $scope .) }}
      {{- fail (printf "auth.kubernetes.serviceAccounts: %q of %q is no scope, such as read:VHOST/NAME. The virtual host / is written %%2F." . $account) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if gt (include "warren.settingsFile" . | len) 250000 }}
  {{- fail "auth.kubernetes.serviceAccounts and auth.oauth.scopeAliases come to more than 250 kB, which a pod's annotations cannot hold." }}
{{- end }}

{{- if and .Values.ingress.enabled (not .Values.ingress.host) }}
  {{- fail "ingress.enabled needs ingress.host." }}
{{- end }}

{{- if and .Values.service.loadBalancerSourceRanges (ne .Values.service.type "LoadBalancer") }}
  {{- fail "service.loadBalancerSourceRanges needs service.type=LoadBalancer. To limit clients otherwise, set networkPolicy.clientsFrom." }}
{{- end }}
{{- if and .Values.service.externalTrafficPolicy (eq .Values.service.type "ClusterIP") }}
  {{- fail "service.externalTrafficPolicy needs service.type=LoadBalancer or NodePort." }}
{{- end }}

{{- range $label, $_ := .Values.commonLabels }}
  {{- if regexMatch "^(app[.]kubernetes[.]io/(name|instance|component|version|managed-by)|helm[.]sh/chart)$" $label }}
    {{- fail (printf "commonLabels must not have %s, which the chart sets itself." $label) }}
  {{- end }}
{{- end }}

{{- /* Kubernetes lets the later of two variables win in silence, and reports other clashes only when it makes a pod. */}}
{{- $pod := (include (print .Template.BasePath "/statefulset.yaml") . | fromYaml).spec.template.spec }}
{{- $broker := first $pod.containers }}
{{- $containers := concat $pod.containers ($pod.initContainers | default list) }}
{{- $volumes := append $pod.volumes (dict "name" "data") }}
{{- include "warren.checkUnique" (list "extraEnv" "name" $broker.env) }}
{{- include "warren.checkUnique" (list "extraVolumes" "name" $volumes) }}
{{- include "warren.checkUnique" (list "extraVolumeMounts" "mountPath" $broker.volumeMounts) }}
{{- include "warren.checkUnique" (list "sidecars and initContainers" "name" $containers) }}
{{- $names := list }}
{{- range $volumes }}{{ $names = append $names .name }}{{ end }}
{{- range $container := $containers }}
  {{- range .volumeMounts }}
    {{- if not (has .name $names) }}
      {{- fail (printf "The container %s mounts %q, which is not in extraVolumes." $container.name .name) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- $s3 := .Values.backup.s3 }}
{{- if and $s3.url .Values.backup.volume.existingClaim }}
  {{- fail "backup.s3.url and backup.volume.existingClaim exclude each other." }}
{{- end }}
{{- if and (not $s3.url) (or $s3.endpoint $s3.region $s3.existingSecret $s3.caSecret) }}
  {{- fail "backup.s3 needs backup.s3.url, such as s3://BUCKET/FOLDER/." }}
{{- end }}
{{- if and .Values.backup.restore (not (or $s3.url .Values.backup.volume.existingClaim)) }}
  {{- fail "backup.restore needs backup.s3.url or backup.volume.existingClaim, to say where the backups are." }}
{{- end }}
{{- if and .Values.backup.restore (not .Values.auth.existingSecret) }}
  {{- fail "backup.restore needs auth.existingSecret, with the password that the administrator has in the backup." }}
{{- end }}
{{- with include (print .Template.BasePath "/backup.yaml") . | fromYaml }}
  {{- include "warren.checkUnique" (list "backup.extraEnv" "name" (first .spec.jobTemplate.spec.template.spec.containers).env) }}
{{- end }}

{{- /* Takes the name of a value, a key, and a list of maps that must differ in that key. */}}
{{- define "warren.checkUnique" }}
  {{- $value := index . 0 }}
  {{- $key := index . 1 }}
  {{- $seen := list }}
  {{- range index . 2 }}
    {{- $it := get . $key | trimSuffix "/" }}
    {{- if has $it $seen }}
      {{- fail (printf "%s: the %s %q is taken, by the chart or by another entry." $value $key $it) }}
    {{- end }}
    {{- $seen = append $seen $it }}
  {{- end }}
{{- end }}
