# Alerts for Warren. docs/monitoring.md says what to do about each.
#
# A cluster is the targets that share `namespace` and `job`. Rules on rabbitmq_* series also ask for a
# warren_* one, so that they stay silent about a RabbitMQ that the same Prometheus scrapes.
# The Raft series are those of the catalog, which is group 0.
groups:
  - name: warren-cluster
    rules:
      # The look back keeps this firing when every target has vanished from service discovery.
      - alert: WarrenNoLeader
        expr: |
          group by (namespace, job) (last_over_time(warren_ready[1d]))
          unless on (namespace, job) warren_raft_is_leader == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Cluster {{ $labels.job }} has no leader, and serves no clients."
      - alert: WarrenNodeDown
        expr: |
          max by (namespace, job, instance) (up) == 0
          and on (job, instance) last_over_time(warren_ready[1d])
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.instance }} does not answer Prometheus."
      - alert: WarrenVoterMissing
        expr: max by (namespace, job) (warren_raft_voters - warren_raft_voters_reachable) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "A node of cluster {{ $labels.job }} cannot reach {{ $value }} of the voters."
      - alert: WarrenNodeNotReady
        expr: warren_ready == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.instance }} is running, but takes no clients."
      # Each change of a data group's leader shows on two nodes.
      - alert: WarrenFrequentElections
        expr: |
          max by (namespace, job) (increase(warren_raft_leader_changes_total[15m])) > 6
          or sum by (namespace, job, group) (changes(warren_group_is_leader{group!="0"}[15m])) / 2 > 6
        labels:
          severity: warning
        annotations:
          summary: "Cluster {{ $labels.job }} keeps changing its leader{{ with $labels.group }} in group {{ . }}{{ end }}."
      # A replica that is being moved starts far behind.
      - alert: WarrenReplicaLagging
        expr: |
          warren_raft_lag_entries > 10000
          or (warren_group_lag_entries{group!="0"} > 10000 unless warren_group_moving == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.instance }} is {{ $value }} log entries behind{{ with $labels.group }} in group {{ . }}{{ end }}."

  # Every node reports every data group as it sees it. These go by the best view of the nodes that are ready, since one
  # that is cut off sees all groups down. `available - degraded` is 1 for a group that is whole, and otherwise 0.
  - name: warren-groups
    rules:
      - alert: WarrenGroupUnavailable
        expr: |
          max by (namespace, job, group) (
            warren_group_available{group!="0"} - warren_group_degraded
            and warren_group_vhosts > 0
            and on (job, instance) warren_ready == 1
          ) == 0
          unless on (namespace, job, group) warren_group_is_leader == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Group {{ $labels.group }} of cluster {{ $labels.job }} has no working majority, and its virtual hosts are down."
      - alert: WarrenGroupDegraded
        expr: |
          max by (namespace, job, group) (
            warren_group_available{group!="0"} - warren_group_degraded and on (job, instance) warren_ready == 1
          ) == 0
          unless on (namespace, job, group) ALERTS{alertname="WarrenGroupUnavailable", alertstate="firing"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.group }} of cluster {{ $labels.job }} lacks a replica."
      - alert: WarrenGroupMoveStuck
        expr: max by (namespace, job, group) (warren_group_moving and on (job, instance) warren_ready == 1) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.group }} of cluster {{ $labels.job }} has been moving a replica for half an hour."

  - name: warren-resources
    rules:
      - alert: WarrenMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1 and on (job, instance) warren_ready
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Publishers are blocked: node {{ $labels.instance }} is over its memory limit."
      - alert: WarrenDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark == 1 and on (job, instance) warren_ready
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Publishers are blocked: node {{ $labels.instance }} is short of disk space."
      - alert: WarrenDiskFilling
        expr: |
          predict_linear(rabbitmq_disk_space_available_bytes[1h], 6 * 3600) < rabbitmq_disk_space_available_limit_bytes
          and on (job, instance) warren_ready
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "At this rate, node {{ $labels.instance }} will be short of disk space within six hours."
      - alert: WarrenFileDescriptorsLow
        expr: rabbitmq_process_open_fds / rabbitmq_process_max_fds > 0.8 and on (job, instance) warren_ready
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."
      - alert: WarrenPortFull
        expr: increase(warren_port_overflows_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Port {{ $labels.port }} of node {{ $labels.instance }} is full, and closes sockets."
      - alert: WarrenSlowDisk
        expr: histogram_quantile(0.99, rate(warren_log_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "On node {{ $labels.instance }}, one log sync in a hundred takes over 250 ms."
      - alert: WarrenStorageStalled
        expr: rate(warren_rocksdb_stall_seconds_total[5m]) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.instance }} holds back writes to its {{ $labels.database }} database."
      # A node that can heal stops at once, so this is only seen of one that cannot.
      - alert: WarrenDataDamaged
        expr: warren_scrub_damage_found == 1
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.instance }} has damaged data, and no majority of other nodes to heal it from."

  - name: warren-messages
    rules:
      - alert: WarrenSlowConfirms
        expr: histogram_quantile(0.99, sum by (namespace, job, le) (rate(warren_confirm_seconds_bucket[5m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "In cluster {{ $labels.job }}, one confirm in a hundred takes over a second."
      - alert: WarrenMessagesDropped
        expr: |
          sum by (namespace, job) (
            rate(rabbitmq_global_messages_unroutable_dropped_total[5m]) and on (job, instance) warren_ready
          ) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Cluster {{ $labels.job }} drops messages that match no binding."
      - alert: WarrenMessagesRefused
        expr: sum by (namespace, job) (rate(warren_messages_refused_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A full queue in cluster {{ $labels.job }} refuses messages."
      - alert: WarrenAcksOverdue
        expr: sum by (namespace, job) (rate(warren_acks_overdue_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Consumers of cluster {{ $labels.job }} keep missing their ack timeout."

  - name: warren-tenants
    rules:
      # Without `instance`, a change of leader is not a new alert. A quota of 0 closes a virtual host on purpose.
      - alert: WarrenVhostNearQuota
        expr: max by (namespace, job, vhost) (warren_vhost_stored_bytes / (warren_vhost_max_bytes > 0)) > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Virtual host {{ $labels.vhost }} of cluster {{ $labels.job }} holds {{ $value | humanizePercentage }} of its max-bytes."
      # A node fetches every five minutes, and after a failure every half minute.
      - alert: WarrenIssuerUnreachable
        expr: |
          sum without (outcome) (increase(warren_issuer_fetches_total{outcome="failed"}[5m])) > 0
          unless sum without (outcome) (increase(warren_issuer_fetches_total{outcome="ok"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.instance }} cannot fetch the keys of its {{ $labels.issuer }} issuer."

  # A link's series are on the node that runs it. Without `instance`, its move to another is not a new alert.
  - name: warren-links
    rules:
      - alert: WarrenLinkStuck
        expr: max by (namespace, job, vhost, kind, name, upstream) (warren_link_stuck) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ with $labels.upstream }}link from upstream {{ . }} to {{ end }}{{ $labels.kind }} {{ $labels.name }} of {{ $labels.vhost }} is stuck."

  # These need /metrics/detailed. They drop `instance`, so that a change of leader is not a new alert.
  - name: warren-queues
    rules:
      - alert: WarrenQueueHasNoConsumers
        expr: |
          max by (namespace, job, vhost, queue) (
            warren_detailed_queue_oldest_message_age_seconds > 900 and rabbitmq_detailed_queue_consumers == 0
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Messages wait in queue {{ $labels.queue }} of {{ $labels.vhost }}, which has no consumers."
      - alert: WarrenQueueFallingBehind
        expr: |
          max by (namespace, job, vhost, queue) (
            warren_detailed_queue_oldest_message_age_seconds > 900 and rabbitmq_detailed_queue_consumers > 0
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The consumers of queue {{ $labels.queue }} of {{ $labels.vhost }} are {{ $value | humanizeDuration }} behind."
      # A slow worker with a large prefetch holds old messages too, but goes on acking.
      - alert: WarrenWorkerStuck
        expr: |
          max by (namespace, job, vhost, queue, client, connection) (
            warren_detailed_consumer_oldest_unacked_age_seconds > 900
            unless on (namespace, job, consumer) rate(warren_detailed_consumer_messages_acked_total[15m]) > 0
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Worker {{ or $labels.client $labels.connection }} has held a message of queue {{ $labels.queue }} of {{ $labels.vhost }} for {{ $value | humanizeDuration }}, and acks nothing."
      - alert: WarrenDeadLettersHeld
        expr: max by (namespace, job, vhost, queue) (warren_detailed_queue_dead_letters_held) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Queue {{ $labels.queue }} of {{ $labels.vhost }} holds dead letters that have no queue to go to."
