# The values.yaml of chart 0.1.0, which is what `helm upgrade --reuse-values` starts from. Never update it.

# docs/kubernetes.md in Warren's repository explains how these work together.

# 3 nodes survive the loss of one, 5 of two, and 7 of three. 1 is for trying things out.
# Change it here and not with `kubectl scale`: the chart also changes the cluster's membership.
replicas: 3

image:
  # Where you have pushed the image from deploy/Dockerfile.
  repository: warren
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

auth:
  # The administrator that a new cluster starts with.
  username: admin
  # A Secret with the keys `password` and `cluster-secret`. Without one, the chart generates both once.
  # Argo CD, and whatever else applies the output of `helm template`, needs this.
  existingSecret: ""

# Warren's settings, as in docs/configuration.md, less those that the chart makes itself. For example:
#   log: {format: json}
#   limits: {message_size: 32 MiB}
settings: {}

# RabbitMQ definitions that each node imports at its start. Give one of the two.
definitions:
  # JSON, as in `--set-file definitions.json=FILE`.
  json: ""
  # A Secret with the key `definitions.json`.
  existingSecret: ""

# Give `existingSecret` or `certManager.issuerRef` to turn TLS on.
tls:
  # A Secret with `tls.crt`, `tls.key` and `ca.crt`.
  existingSecret: ""
  certManager:
    # An issuer that fills in `ca.crt`, as in {kind: ClusterIssuer, name: internal}.
    issuerRef: {}
    # Names besides those of the Services and pods.
    dnsNames: []
  # Whether nodes use the certificate with each other too.
  betweenNodes: true

# Kubernetes does not let these two change after the install.
persistence:
  size: 10Gi
  # Empty means the cluster's default.
  storageClass: ""

# Warren blocks publishers at 70% of the memory limit. A CPU limit would delay heartbeats.
resources:
  requests:
    cpu: 250m
    memory: 1Gi
  limits:
    memory: 1Gi

# Each is `preferred`, `required` or `none`.
spread:
  nodes: preferred
  zones: preferred

podDisruptionBudget:
  enabled: true

service:
  type: ClusterIP
  annotations: {}

# Only Warren's pods may reach the peer port.
networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach AMQP, gRPC and the console. Empty means anyone.
  clientsFrom: []
  # The same for the metrics port.
  metricsFrom: []

# For the console and the management API.
ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  # The Secret with the host's certificate.
  tlsSecret: ""

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
  # Also scrape series for each queue.
  perQueue: false
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Pods hold their volumes but do not run Warren, so that you can restore a backup or recover a lost majority.
maintenance: false

# How long a pod must be ready before an upgrade goes on to the next.
minReadySeconds: 5

# Use "[::]" where pods have only IPv6.
listenAddress: 0.0.0.0
clusterDomain: cluster.local
fullnameOverride: ""

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
# Merged over what `spread.nodes` makes.
affinity: {}
priorityClassName: ""
# Warren does not call Kubernetes, and gets no token.
serviceAccountName: ""

# Where the platform picks the ids, as OpenShift does, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
