{{- include "warren.defaults" . -}}
{{- $name := include "warren.name" . }}
{{- $tls := include "warren.tlsSecret" . }}
{{- $definitions := include "warren.definitionsSecret" . }}
{{- $links := .Values.links.existingSecret }}
{{- $settingsFile := include "warren.settingsFile" . }}
{{- $loginVolumes := include "warren.loginVolumes" . | fromYaml }}
{{- $defaultContainer := "kubectl.kubernetes.io/default-container" }}
{{- $scheme := include "warren.metricsTls" . | empty | ternary "HTTP" "HTTPS" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.backup.restore | empty | ternary .Values.replicas 0 }}
  serviceName: {{ $name }}-nodes
  # The pod {{ $name }}-N is node N.
  ordinals:
    start: 1
  # No node is ready until a majority runs, so none may wait for another.
  podManagementPolicy: Parallel
  minReadySeconds: {{ .Values.minReadySeconds }}
  selector:
    matchLabels: {{- include "warren.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "warren.selector" . | fromYaml) .Values.podLabels .Values.commonLabels | toYaml | nindent 8 }}
      annotations:
        checksum/definitions: {{ sha256sum .Values.definitions.json | quote }}
        {{- if and (or .Values.sidecars .Values.initContainers) (not (hasKey .Values.podAnnotations $defaultContainer)) }}
        {{ $defaultContainer }}: warren
        {{- end }}
        {{- with $settingsFile }}
        warren/settings: {{ quote . }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "warren.podSpec" . | nindent 6 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with mergeOverwrite (include "warren.nodeSpread" . | fromYaml) .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if ne .Values.spread.zones "none" }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: {{ eq .Values.spread.zones "required" | ternary "DoNotSchedule" "ScheduleAnyway" }}
          labelSelector:
            matchLabels: {{- include "warren.selector" . | nindent 14 }}
      {{- end }}
      {{- with .Values.initContainers }}
      initContainers: {{- include "warren.extraContainers" (list $ .) | nindent 8 }}
      {{- end }}
      containers:
        - name: warren
          {{- include "warren.container" . | nindent 10 }}
          env:
            - name: WARREN__NODE__ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            {{- with include "warren.zoneField" . }}
            - name: WARREN__NODE__ZONE
              valueFrom:
                fieldRef:
                  fieldPath: {{ quote . }}
            {{- end }}
            - name: WARREN__CLUSTER__PEERS
              valueFrom:
                configMapKeyRef: {name: {{ $name }}-peers, key: peers}
            {{- range $section, $settings := merge (include "warren.ownSettings" . | fromYaml) .Values.settings }}
            {{- range $key, $value := $settings }}
            - name: WARREN__{{ upper $section }}__{{ upper $key }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
            {{- end }}
            {{- end }}
            # For `kubectl exec POD -- warren ...`.
            - name: WARREN_ADDRESS
              value: {{ $name }}-$(WARREN__NODE__ID).{{ include "warren.domain" . }}:50051
            {{- include "warren.loginEnv" . | nindent 12 }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $port, $number := include "warren.clientPorts" . | fromYaml }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
            - {name: metrics, containerPort: 15692}
            - {name: peer, containerPort: 25672}
          {{- if .Values.maintenance }}
          command: [sh, -c, "trap exit TERM; while :; do sleep 1; done"]
          {{- else }}
          {{- if $settingsFile }}
          args: [serve, --config, /etc/warren/settings/warren.toml]
          {{- end }}
          # Only readiness depends on other nodes. Restarting a node for their faults would help nobody.
          startupProbe:
            httpGet: {path: /livez, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          lifecycle:
            # Lets the Service drop the pod first, so that the clients that it closes reconnect to another.
            preStop:
              exec:
                command: [sleep, "3"]
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/warren}
            - {name: tmp, mountPath: /tmp}
            - {name: auth, mountPath: /etc/warren/auth, readOnly: true}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/warren/tls, readOnly: true}
            {{- end }}
            {{- if $definitions }}
            - {name: definitions, mountPath: /etc/warren/definitions, readOnly: true}
            {{- end }}
            {{- if $links }}
            - {name: links, mountPath: /etc/warren/links, readOnly: true}
            {{- end }}
            {{- range $volume, $_ := $loginVolumes }}
            - {name: {{ $volume }}, mountPath: /etc/warren/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- with .Values.sidecars }}
        {{- include "warren.extraContainers" (list $ .) | nindent 8 }}
        {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: auth
          secret:
            secretName: {{ include "warren.authSecret" . }}
            # Named, so that a Secret that lacks one is reported in the pod's events.
            items:
              - {key: password, path: password}
              - {key: cluster-secret, path: cluster-secret}
        {{- with $tls }}
        - name: tls
          secret: {secretName: {{ . }}}
        {{- end }}
        {{- with $definitions }}
        - name: definitions
          secret: {secretName: {{ . }}}
        {{- end }}
        {{- with $links }}
        - name: links
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range $volume, $source := $loginVolumes }}
        - name: {{ $volume }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  # Claims outlive their pods. Deleting them on scale-down would let `kubectl scale --replicas 0` destroy everything.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec: {{- include "warren.dataClaim" . | nindent 8 }}
