# docs/kubernetes.md in Warren's repository explains how these work together.

# The number of nodes, from 3 to 100. An even number needs `cluster.replicas`. 1 is for trying things out.
# Change it here and not with `kubectl scale`: the chart also changes the cluster's membership.
replicas: 3

# Where virtual hosts live, as in docs/scaling.md. What is null is not passed on, since an older image would refuse it.
cluster:
  # How many nodes hold each new virtual host: an odd number, up to `replicas`. 3 survive the loss of one, and 5 of two.
  # Null means every node.
  replicas: null
  # The number of groups that such virtual hosts share, up to 256. Null means 12, or one for each node if that is more.
  groups: null
  # How much a move of a replica copies in a second. Null means 64 MiB.
  moveRate: null
  # The field of its pod that tells a node its zone, as in `metadata.annotations['example.com/zone']`, or `none`.
  # Null means `metadata.labels['topology.kubernetes.io/zone']` if `cluster.replicas` is set, and otherwise none.
  # Kubernetes gives pods that label from 1.35.
  zoneFrom: null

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

  # Pods log in with the tokens of their service accounts. docs/identity.md explains tokens and scopes.
  kubernetes:
    # What a pod's projected token must be made out to, such as `warren`. It turns these logins on.
    audience: ""
    # The scopes of each account, with no prefix. One that is not listed has no rights. For example:
    #   shop/checkout: ["write:orders/*", "read:orders/replies.*"]
    # With --reuse-values, [] takes an account's rights away, and null does not.
    serviceAccounts: {}
    # Where the keys of those tokens are fetched. Empty means https://kubernetes.default.svc.
    apiServer: ""

  # Logins with the tokens of an OpenID issuer. `issuer` and `audience` turn them on.
  oauth:
    issuer: ""
    audience: ""
    # The issuer's authorities, from a Secret or a ConfigMap. Without them, the public ones in the image.
    ca:
      existingSecret: ""
      existingConfigMap: ""
      key: ca.crt
    # What Warren's scopes start with, which may be "". Null means the audience and a dot.
    scopePrefix: null
    # A claim to read besides `scope`, and one to try before `sub`.
    scopesClaim: ""
    usernameClaim: ""
    # The scopes that a role or a group stands for, with the prefix. For example:
    #   Site Ops: ["warren.tag:monitoring", "warren.read:*/*"]
    scopeAliases: {}
    # The console's client at the issuer, which turns on single sign-on.
    clientId: ""
    # A public client has no secret.
    clientSecret:
      existingSecret: ""
      key: client-secret
    # What the console asks for. Empty means [openid, profile].
    clientScopes: []

  # A client's certificate logs in the user whom its common name names. Needs TLS and `tls.clientCa`.
  certificateLogin: false

# Warren's settings, as in docs/configuration.md, less those that the chart makes itself. For example:
#   log: {format: json}
#   limits: {message_size: 32 MiB}
#   amqp: {product: RabbitMQ}
settings: {}

# Queues, users and the like, which each node imports at its start, as in docs/http-api.md. Give one of the two.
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
  # The authorities of clients' certificates, from a Secret or a ConfigMap.
  clientCa:
    existingSecret: ""
    existingConfigMap: ""
    key: ca.crt

# For shovels and federation over TLS, as in docs/links.md. Without this, they trust the public authorities in the image.
links:
  # A Secret whose every key becomes a file in /etc/warren/links, for a URI's `cacertfile`, `certfile` and `keyfile`.
  existingSecret: ""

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
  # With LoadBalancer: the networks that may connect, as in [203.0.113.0/24]. Empty means anyone.
  loadBalancerSourceRanges: []
  # With LoadBalancer or NodePort: `Local` lets Warren see clients' own addresses. Empty means `Cluster`.
  externalTrafficPolicy: ""

# Only Warren's pods may reach the peer port. What they themselves call is not limited.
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
  # Also scrape series for each queue and consumer.
  perQueue: false
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# A CronJob that takes a backup, verifies it, and then deletes the oldest.
backup:
  enabled: false
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  # How many to keep. 0 keeps all.
  keep: 7
  # With `prometheusRule.enabled`, an alert fires when none has succeeded for this long. Change it with `schedule`.
  maxAgeHours: 26
  # When a backup that has not finished is given up.
  timeoutSeconds: 3600
  s3:
    # As in s3://BUCKET/FOLDER/, with a folder for each cluster. The bucket must exist. Empty means `volume`.
    url: ""
    # For a server other than Amazon's, as in https://s3.example.com.
    endpoint: ""
    region: ""
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one, the role of `serviceAccountName` counts.
    existingSecret: ""
    # A Secret with `ca.crt`, if a private authority signed the server's certificate.
    caSecret: ""
  volume:
    # Without one, the chart makes the claim NAME-backups, which `helm uninstall` keeps.
    existingClaim: ""
    # It needs room for one more backup than `keep`.
    size: 20Gi
    storageClass: ""
  # For a new release: `latest`, or a backup's file name, in `s3.url` or `volume.existingClaim`. A Job restores it, and
  # no node runs until you upgrade with this empty again. It works without `enabled`.
  restore: ""
  # These are for the pods that back up and restore. An empty account means that of the brokers.
  serviceAccountName: ""
  podAnnotations: {}
  extraEnv: []
  resources:
    requests:
      cpu: 100m
      memory: 512Mi
    limits:
      memory: 512Mi

# Pods hold their volumes but do not run Warren, so that you can restore a backup or recover a lost majority.
maintenance: false

# An upgrade fails if it would restart pods while a node or a group is down. Its refusal gives a value for this, which
# lets that one change through. `true` lets every change through, and --reuse-values keeps it.
acceptOutage: false

hooks:
  # How long a hook waits for a node or a group that is down, before it refuses the upgrade.
  waitSeconds: 15
  # How long a scale-down may take to move the replicas off the nodes that leave. Give helm a --timeout to match.
  shrinkTimeoutSeconds: 3600

# How long a pod must be ready before an upgrade goes on to the next.
minReadySeconds: 5

# Use "[::]" where pods have only IPv6.
listenAddress: 0.0.0.0
clusterDomain: cluster.local
fullnameOverride: ""

# On every object and pod, but in no selector, and not on the claims that the StatefulSet makes.
commonLabels: {}

# These five add to the brokers' pods, in Kubernetes' own form. The first and the third are for Warren's container.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# A container with no `securityContext` gets the one below. It may mount `extraVolumes`, and the node's own `data`.
sidecars: []
initContainers: []

# These two are for the brokers' pods.
podLabels: {}
podAnnotations: {}

nodeSelector: {}
tolerations: []
# Merged over what `spread.nodes` makes.
affinity: {}
priorityClassName: ""
# It needs no rights. Only with `auth.kubernetes.audience` do the brokers get its token, to fetch the API server's keys.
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
