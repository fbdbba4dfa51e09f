"""What the end-to-end tests and the scripts share: real Warren nodes, clients for them, and ways to break them.

pytest finds this package through `pythonpath` in pyproject.toml. Other programs put tests/ on their own path.

Nodes. These two need only the standard library, and mypy checks them.
    cluster           Starts, kills and inspects `warren serve` processes. Also `wait_until` and the usual `TIMEOUT_S`.
    network           A network namespace for each node, so that links can be cut.

Clients
    amqp_bulk         AMQP on a bare socket, for thousands of methods at once and for clients that stall.
    amqp_channels     Opens a pika channel to a node as some user, and expects the broker to close one.
    amqp_client       A pika channel with short verbs, for any broker that has a URL.
    amqp_socket       AMQP frames on a bare socket.
    grpc_client       The gRPC API, with its types compiled from proto/.
    http_client       The HTTP API.
    console_tab       The console in a browser tab.
    programs          `warren` as a remote client, and Java.
    node_commands     `warren` with a node's own settings, as its operator runs it.

Fixtures and test data
    vhost_fixtures    Three nodes for a module, with a virtual host, users and clients for each test.
    queue_steps       Declaring, delaying, browsing and redriving, mostly over gRPC.
    keyed_queues      Messages with keys, and workers that take them on each front.
    queue_contents    Fills queues over AMQP, and checks every byte on each replica.
    ledger            A background load that keeps account of every message.
    incident          A shop's quiet clients, and four things that go wrong among them.
    issuer            An OpenID issuer and a Kubernetes API server on loopback, which sign tokens.
    groups            Finds the nodes of a virtual host, and waits for moves.
    links             Virtual hosts to join with shovels and federation, and far sides that do not work.
    rabbitmq          Real RabbitMQ nodes, to link with, to migrate from and to measure.

Faults and upgrades
    entries           Follows a node's log entries, to strike in the middle of long work and to check their size.
    file_damage       Damages a node's files.
    slow_syncs        Makes a process's fsyncs take longer, or hang.
    snapshot_relay    Catches a snapshot, or a large request, on its way to a node.
    cluster_versions  Reads and switches the version of a cluster.
    builds            Moves nodes between the first release and this build.

Deployment
    helm_chart        Renders the chart with helm.
    s3                A real S3 server, for backups.
    prometheus        Runs Prometheus on the files in deploy/.
"""
