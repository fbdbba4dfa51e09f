# Run with `promtool test rules alerts.test.yaml`.
rule_files:
  - alerts.yaml

tests:
  - name: an election is no outage, but staying without a leader is
    interval: 1m
    input_series:
      - { series: 'warren_ready{job="w", instance="a"}', values: "1x20" }
      - { series: 'warren_raft_is_leader{job="w", instance="a"}', values: "1 1 0 0 0 0x15" }
      - { series: 'warren_raft_is_leader{job="w", instance="b"}', values: "0 0 0 1 1 0x15" }
      - { series: 'warren_ready{job="other", instance="c"}', values: "1x20" }
      - { series: 'warren_raft_is_leader{job="other", instance="c"}', values: "1x20" }
    alert_rule_test:
      - { alertname: WarrenNoLeader, eval_time: 2m }
      - { alertname: WarrenNoLeader, eval_time: 3m }
      - alertname: WarrenNoLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: w }
            exp_annotations: { summary: "Cluster w has no leader, and serves no clients." }

  - name: a cluster whose targets have all vanished has no leader
    interval: 1m
    input_series:
      - { series: 'warren_ready{namespace="shop", job="w", instance="a"}', values: "1 1 stale" }
      - { series: 'warren_raft_is_leader{namespace="shop", job="w", instance="a"}', values: "1 1 stale" }
    alert_rule_test:
      - alertname: WarrenNoLeader
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: critical, namespace: shop, job: w }
            exp_annotations: { summary: "Cluster w has no leader, and serves no clients." }

  - name: a node that stays down is reported, but not a quick restart or another program
    interval: 1m
    input_series:
      - { series: 'up{job="w", instance="a"}', values: "1 1 0x10" }
      - { series: 'warren_ready{job="w", instance="a"}', values: "1 1 stale" }
      - { series: 'up{job="w", instance="b"}', values: "1 1 1 1 0 1x10" }
      - { series: 'warren_ready{job="w", instance="b"}', values: "1 1 1 1 stale 1x10" }
      - { series: 'up{job="postgres", instance="c"}', values: "1 0x10" }
      - { series: 'warren_raft_voters{job="w", instance="d"}', values: "3x10" }
      - { series: 'warren_raft_voters_reachable{job="w", instance="d"}', values: "3 3 2x10" }
    alert_rule_test:
      - { alertname: WarrenNodeDown, eval_time: 3m }
      - alertname: WarrenNodeDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a }
            exp_annotations: { summary: "Node a does not answer Prometheus." }
      - { alertname: WarrenVoterMissing, eval_time: 3m }
      - alertname: WarrenVoterMissing
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, job: w }
            exp_annotations: { summary: "A node of cluster w cannot reach 1 of the voters." }

  - name: a node has five minutes to catch up
    interval: 1m
    input_series:
      - { series: 'warren_ready{job="w", instance="a"}', values: "0x10" }
      - { series: 'warren_ready{job="w", instance="b"}', values: "0x3 1x6" }
      - { series: 'warren_raft_lag_entries{job="w", instance="a"}', values: "50000x10" }
      - { series: 'warren_raft_lag_entries{job="w", instance="b"}', values: "50000x3 20x6" }
    alert_rule_test:
      - { alertname: WarrenNodeNotReady, eval_time: 3m }
      - alertname: WarrenNodeNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a }
            exp_annotations: { summary: "Node a is running, but takes no clients." }
      - { alertname: WarrenReplicaLagging, eval_time: 3m }
      - alertname: WarrenReplicaLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a }
            exp_annotations: { summary: "Node a is 50000 log entries behind." }

  - name: the elections of a rolling restart are not too many
    interval: 1m
    input_series:
      - { series: 'warren_raft_leader_changes_total{job="rolling", instance="a"}', values: "1x10 2 3 4 5 6x5" }
      - { series: 'warren_raft_leader_changes_total{job="rolling", instance="b"}', values: "1x10 2 3 4 5 6x5" }
      - { series: 'warren_raft_leader_changes_total{job="w", instance="c"}', values: "0+1x20" }
    alert_rule_test:
      - alertname: WarrenFrequentElections
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: w }
            exp_annotations: { summary: "Cluster w keeps changing its leader." }

  - name: a group without a majority is reported by a node that has no replica of it, and not also as degraded
    interval: 1m
    input_series:
      - { series: 'warren_ready{job="w", instance="a"}', values: "1x20" }
      - { series: 'warren_group_available{job="w", instance="a", group="1"}', values: "1 1 0x18" }
      - { series: 'warren_group_degraded{job="w", instance="a", group="1"}', values: "0x20" }
      - { series: 'warren_group_vhosts{job="w", instance="a", group="1"}', values: "2x20" }
      - { series: 'warren_group_available{job="w", instance="a", group="2"}', values: "1x20" }
      - { series: 'warren_group_degraded{job="w", instance="a", group="2"}', values: "0x20" }
      - { series: 'warren_group_vhosts{job="w", instance="a", group="2"}', values: "1x20" }
    alert_rule_test:
      - { alertname: WarrenGroupUnavailable, eval_time: 2m }
      - alertname: WarrenGroupUnavailable
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: w, group: "1" }
            exp_annotations: { summary: "Group 1 of cluster w has no working majority, and its virtual hosts are down." }
      - { alertname: WarrenGroupDegraded, eval_time: 20m }

  - name: a group whose replicas answer but elect no leader is down, unless that is over at once
    interval: 1m
    input_series:
      - { series: 'warren_ready{job="w", instance="a"}', values: "1x20" }
      - { series: 'warren_group_available{job="w", instance="a", group="1"}', values: "1x20" }
      - { series: 'warren_group_degraded{job="w", instance="a", group="1"}', values: "1x20" }
      - { series: 'warren_group_vhosts{job="w", instance="a", group="1"}', values: "1x20" }
      - { series: 'warren_group_is_leader{job="w", instance="a", group="1"}', values: "0x20" }
      - { series: 'warren_group_available{job="w", instance="a", group="2"}', values: "1x20" }
      - { series: 'warren_group_degraded{job="w", instance="a", group="2"}', values: "0 0 0 0 1 0x15" }
      - { series: 'warren_group_vhosts{job="w", instance="a", group="2"}', values: "1x20" }
      - { series: 'warren_group_is_leader{job="w", instance="a", group="2"}', values: "1 1 1 1 0 1x15" }
    alert_rule_test:
      - alertname: WarrenGroupUnavailable
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: w, group: "1" }
            exp_annotations: { summary: "Group 1 of cluster w has no working majority, and its virtual hosts are down." }
      - alertname: WarrenGroupUnavailable
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: w, group: "1" }
            exp_annotations: { summary: "Group 1 of cluster w has no working majority, and its virtual hosts are down." }

  - name: the view of a node that is cut off does not count, and the catalog is left to its own alerts
    interval: 1m
    input_series:
      - { series: 'warren_ready{job="w", instance="a"}', values: "1x20" }
      - { series: 'warren_group_available{job="w", instance="a", group="0"}', values: "1x20" }
      - { series: 'warren_group_degraded{job="w", instance="a", group="0"}', values: "1x20" }
      - { series: 'warren_group_vhosts{job="w", instance="a", group="0"}', values: "1x20" }
      - { series: 'warren_group_is_leader{job="w", instance="a", group="0"}', values: "0x20" }
      - { series: 'warren_group_available{job="w", instance="a", group="1"}', values: "1x20" }
      - { series: 'warren_group_degraded{job="w", instance="a", group="1"}', values: "0x20" }
      - { series: 'warren_group_vhosts{job="w", instance="a", group="1"}', values: "1x20" }
      - { series: 'warren_ready{job="w", instance="b"}', values: "0x20" }
      - { series: 'warren_group_available{job="w", instance="b", group="1"}', values: "0x20" }
      - { series: 'warren_group_degraded{job="w", instance="b", group="1"}', values: "0x20" }
      - { series: 'warren_group_vhosts{job="w", instance="b", group="1"}', values: "1x20" }
      - { series: 'warren_group_is_leader{job="w", instance="b", group="1"}', values: "0x20" }
      - { series: 'warren_group_available{job="w", instance="b", group="2"}', values: "0x20" }
      - { series: 'warren_group_degraded{job="w", instance="b", group="2"}', values: "0x20" }
      - { series: 'warren_group_vhosts{job="w", instance="b", group="2"}', values: "1x20" }
    alert_rule_test:
      - { alertname: WarrenGroupUnavailable, eval_time: 15m }
      - { alertname: WarrenGroupDegraded, eval_time: 15m }

  - name: a lasting lack of a replica is a warning, as is the loss of an empty group, and a restart is neither
    interval: 1m
    input_series:
      - { series: 'warren_ready{job="w", instance="a"}', values: "1x20" }
      - { series: 'warren_group_available{job="w", instance="a", group="1"}', values: "1x20" }
      - { series: 'warren_group_degraded{job="w", instance="a", group="1"}', values: "1x20" }
      - { series: 'warren_group_vhosts{job="w", instance="a", group="1"}', values: "1x20" }
      - { series: 'warren_group_is_leader{job="w", instance="a", group="1"}', values: "1x20" }
      - { series: 'warren_group_available{job="w", instance="a", group="2"}', values: "0x20" }
      - { series: 'warren_group_degraded{job="w", instance="a", group="2"}', values: "0x20" }
      - { series: 'warren_group_vhosts{job="w", instance="a", group="2"}', values: "0x20" }
      - { series: 'warren_group_available{job="w", instance="a", group="3"}', values: "1x20" }
      - { series: 'warren_group_degraded{job="w", instance="a", group="3"}', values: "1x4 0x15" }
      - { series: 'warren_group_vhosts{job="w", instance="a", group="3"}', values: "1x20" }
      - { series: 'warren_group_is_leader{job="w", instance="a", group="3"}', values: "1x20" }
    alert_rule_test:
      - { alertname: WarrenGroupDegraded, eval_time: 9m }
      - alertname: WarrenGroupDegraded
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, group: "1" }
            exp_annotations: { summary: "Group 1 of cluster w lacks a replica." }
          - exp_labels: { severity: warning, job: w, group: "2" }
            exp_annotations: { summary: "Group 2 of cluster w lacks a replica." }
      - { alertname: WarrenGroupUnavailable, eval_time: 10m }

  - name: a move has half an hour, and its new replica may lag meanwhile
    interval: 1m
    input_series:
      - { series: 'warren_ready{job="w", instance="a"}', values: "1x40" }
      - { series: 'warren_group_moving{job="w", instance="a", group="1"}', values: "1x40" }
      - { series: 'warren_group_lag_entries{job="w", instance="a", group="1"}', values: "50000x40" }
      - { series: 'warren_group_moving{job="w", instance="a", group="2"}', values: "1x20 0x19" }
    alert_rule_test:
      - { alertname: WarrenGroupMoveStuck, eval_time: 29m }
      - alertname: WarrenGroupMoveStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, group: "1" }
            exp_annotations: { summary: "Group 1 of cluster w has been moving a replica for half an hour." }
      - { alertname: WarrenReplicaLagging, eval_time: 30m }

  - name: lag is reported once for the catalog, and by name for a data group
    interval: 1m
    input_series:
      - { series: 'warren_raft_lag_entries{job="w", instance="a"}', values: "20000x10" }
      - { series: 'warren_group_lag_entries{job="w", instance="a", group="0"}', values: "20000x10" }
      - { series: 'warren_group_lag_entries{job="w", instance="a", group="3"}', values: "50000x10" }
      - { series: 'warren_group_moving{job="w", instance="a", group="3"}', values: "0x10" }
    alert_rule_test:
      - alertname: WarrenReplicaLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a }
            exp_annotations: { summary: "Node a is 20000 log entries behind." }
          - exp_labels: { severity: warning, job: w, instance: a, group: "3" }
            exp_annotations: { summary: "Node a is 50000 log entries behind in group 3." }

  - name: a data group that keeps electing is reported, but not one that hands over and back
    interval: 1m
    input_series:
      - { series: 'warren_group_is_leader{job="w", instance="a", group="1"}', values: "1 0 1 0 1 0 1 0 1 0 1" }
      - { series: 'warren_group_is_leader{job="w", instance="b", group="1"}', values: "0 1 0 1 0 1 0 1 0 1 0" }
      - { series: 'warren_group_is_leader{job="w", instance="a", group="2"}', values: "1 1 0 0 1x6" }
      - { series: 'warren_group_is_leader{job="w", instance="b", group="2"}', values: "0 0 1 1 0x6" }
    alert_rule_test:
      - alertname: WarrenFrequentElections
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, group: "1" }
            exp_annotations: { summary: "Cluster w keeps changing its leader in group 1." }

  - name: alarms and file descriptors are reported for Warren, and not for a RabbitMQ
    interval: 1m
    input_series:
      - { series: 'warren_ready{job="w", instance="a"}', values: "1x10" }
      - { series: 'rabbitmq_alarms_memory_used_watermark{job="w", instance="a"}', values: "0 0 1x8" }
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{job="w", instance="a"}', values: "0 0 1x8" }
      - { series: 'rabbitmq_process_open_fds{job="w", instance="a"}', values: "100 100 900x8" }
      - { series: 'rabbitmq_process_max_fds{job="w", instance="a"}', values: "1000x10" }
      - { series: 'rabbitmq_alarms_memory_used_watermark{job="rabbit", instance="r"}', values: "1x10" }
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{job="rabbit", instance="r"}', values: "1x10" }
      - { series: 'rabbitmq_process_open_fds{job="rabbit", instance="r"}', values: "900x10" }
      - { series: 'rabbitmq_process_max_fds{job="rabbit", instance="r"}', values: "1000x10" }
    alert_rule_test:
      - { alertname: WarrenMemoryAlarm, eval_time: 2m }
      - alertname: WarrenMemoryAlarm
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: w, instance: a }
            exp_annotations: { summary: "Publishers are blocked: node a is over its memory limit." }
      - { alertname: WarrenDiskAlarm, eval_time: 2m }
      - alertname: WarrenDiskAlarm
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: w, instance: a }
            exp_annotations: { summary: "Publishers are blocked: node a is short of disk space." }
      - { alertname: WarrenFileDescriptorsLow, eval_time: 6m }
      - alertname: WarrenFileDescriptorsLow
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a }
            exp_annotations: { summary: "Node a uses 90% of its file descriptors." }

  - name: a full port is reported until it has had room for five minutes
    interval: 1m
    input_series:
      - { series: 'warren_port_overflows_total{job="w", instance="a", port="5672"}', values: "0 0 0 7x10" }
    alert_rule_test:
      - { alertname: WarrenPortFull, eval_time: 2m }
      - alertname: WarrenPortFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a, port: "5672" }
            exp_annotations: { summary: "Port 5672 of node a is full, and closes sockets." }
      - { alertname: WarrenPortFull, eval_time: 9m }

  - name: a disk that fills within hours is reported, and one that fills within weeks is not
    interval: 1m
    input_series:
      - { series: 'warren_ready{job="w", instance="a"}', values: "1x60" }
      - { series: 'rabbitmq_disk_space_available_bytes{job="w", instance="a"}', values: "10000-30x60" }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{job="w", instance="a"}', values: "1000x60" }
      - { series: 'warren_ready{job="w", instance="b"}', values: "1x60" }
      - { series: 'rabbitmq_disk_space_available_bytes{job="w", instance="b"}', values: "30000-1x60" }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{job="w", instance="b"}', values: "1000x60" }
    alert_rule_test:
      - { alertname: WarrenDiskFilling, eval_time: 20m }
      - alertname: WarrenDiskFilling
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a }
            exp_annotations: { summary: "At this rate, node a will be short of disk space within six hours." }

  - name: slow storage is reported for the node that has it
    interval: 1m
    input_series:
      - { series: 'warren_log_sync_seconds_bucket{job="w", instance="a", le="0.1"}', values: "0+900x20" }
      - { series: 'warren_log_sync_seconds_bucket{job="w", instance="a", le="1"}', values: "0+1000x20" }
      - { series: 'warren_log_sync_seconds_bucket{job="w", instance="a", le="+Inf"}', values: "0+1000x20" }
      - { series: 'warren_log_sync_seconds_bucket{job="w", instance="b", le="0.1"}', values: "0+999x20" }
      - { series: 'warren_log_sync_seconds_bucket{job="w", instance="b", le="1"}', values: "0+1000x20" }
      - { series: 'warren_log_sync_seconds_bucket{job="w", instance="b", le="+Inf"}', values: "0+1000x20" }
      - { series: 'warren_rocksdb_stall_seconds_total{job="w", instance="a", database="state"}', values: "0+20x20" }
      - { series: 'warren_rocksdb_stall_seconds_total{job="w", instance="a", database="log"}', values: "0+1x20" }
    alert_rule_test:
      - alertname: WarrenSlowDisk
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a }
            exp_annotations: { summary: "On node a, one log sync in a hundred takes over 250 ms." }
      - alertname: WarrenStorageStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a, database: state }
            exp_annotations: { summary: "Node a holds back writes to its state database." }

  - name: slow confirms are reported, and an idle cluster is not
    interval: 1m
    input_series:
      - { series: 'warren_confirm_seconds_bucket{job="w", instance="a", le="1"}', values: "0+900x20" }
      - { series: 'warren_confirm_seconds_bucket{job="w", instance="a", le="5"}', values: "0+1000x20" }
      - { series: 'warren_confirm_seconds_bucket{job="w", instance="a", le="+Inf"}', values: "0+1000x20" }
      - { series: 'warren_confirm_seconds_bucket{job="idle", instance="b", le="1"}', values: "0x20" }
      - { series: 'warren_confirm_seconds_bucket{job="idle", instance="b", le="5"}', values: "7x20" }
      - { series: 'warren_confirm_seconds_bucket{job="idle", instance="b", le="+Inf"}', values: "7x20" }
    alert_rule_test:
      - alertname: WarrenSlowConfirms
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: w }
            exp_annotations: { summary: "In cluster w, one confirm in a hundred takes over a second." }

  - name: drops, refusals and overdue acks are reported when they go on, and not when there is one burst
    interval: 1m
    input_series:
      - { series: 'warren_ready{job="w", instance="a"}', values: "1x20" }
      - { series: 'rabbitmq_global_messages_unroutable_dropped_total{job="w", instance="a"}', values: "0+1x20" }
      - { series: 'warren_messages_refused_total{job="w", instance="a"}', values: "0+1x20" }
      - { series: 'warren_acks_overdue_total{job="w", instance="a"}', values: "0+1x20" }
      - { series: 'warren_ready{job="burst", instance="b"}', values: "1x20" }
      - { series: 'rabbitmq_global_messages_unroutable_dropped_total{job="burst", instance="b"}', values: "0x12 99x7" }
      - { series: 'warren_messages_refused_total{job="burst", instance="b"}', values: "0x12 99x7" }
      - { series: 'warren_acks_overdue_total{job="burst", instance="b"}', values: "0x12 99x7" }
      - { series: 'rabbitmq_global_messages_unroutable_dropped_total{job="rabbit", instance="r"}', values: "0+1x20" }
    alert_rule_test:
      - alertname: WarrenMessagesDropped
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: w }
            exp_annotations: { summary: "Cluster w drops messages that match no binding." }
      - alertname: WarrenMessagesRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: w }
            exp_annotations: { summary: "A full queue in cluster w refuses messages." }
      - alertname: WarrenAcksOverdue
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: w }
            exp_annotations: { summary: "Consumers of cluster w keep missing their ack timeout." }

  - name: old messages are reported by cause, and a change of leader does not restart the wait
    interval: 1m
    input_series:
      - series: 'warren_detailed_queue_oldest_message_age_seconds{job="w", instance="a", vhost="/", queue="slow"}'
        values: "1200x2 stale"
      - series: 'rabbitmq_detailed_queue_consumers{job="w", instance="a", vhost="/", queue="slow"}'
        values: "2x2 stale"
      - series: 'warren_detailed_queue_oldest_message_age_seconds{job="w", instance="b", vhost="/", queue="slow"}'
        values: "_x3 1200x5"
      - series: 'rabbitmq_detailed_queue_consumers{job="w", instance="b", vhost="/", queue="slow"}'
        values: "_x3 2x5"
      - series: 'warren_detailed_queue_oldest_message_age_seconds{job="w", instance="b", vhost="/", queue="orphan"}'
        values: "_x3 1200x5"
      - series: 'rabbitmq_detailed_queue_consumers{job="w", instance="b", vhost="/", queue="orphan"}'
        values: "_x3 0x5"
      - series: 'warren_detailed_queue_oldest_message_age_seconds{job="w", instance="b", vhost="/", queue="empty"}'
        values: "_x3 0x5"
      - series: 'rabbitmq_detailed_queue_consumers{job="w", instance="b", vhost="/", queue="empty"}'
        values: "_x3 0x5"
    alert_rule_test:
      - alertname: WarrenQueueFallingBehind
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, vhost: /, queue: slow }
            exp_annotations: { summary: "The consumers of queue slow of / are 20m 0s behind." }
      - alertname: WarrenQueueHasNoConsumers
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, vhost: /, queue: orphan }
            exp_annotations: { summary: "Messages wait in queue orphan of /, which has no consumers." }

  - name: damage is reported at once, and until the node has healed
    interval: 1m
    input_series:
      - { series: 'warren_scrub_damage_found{job="w", instance="a"}', values: "0 0 1 1 0 0" }
      - { series: 'warren_scrub_damage_found{job="w", instance="b"}', values: "0x5" }
    alert_rule_test:
      - { alertname: WarrenDataDamaged, eval_time: 1m }
      - alertname: WarrenDataDamaged
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a }
            exp_annotations: { summary: "Node a has damaged data, and no majority of other nodes to heal it from." }
      - { alertname: WarrenDataDamaged, eval_time: 4m }

  - name: a worker that holds a message and acks nothing is reported, and neither a slow one nor an idle one is
    interval: 1m
    input_series:
      - series: 'warren_detailed_consumer_oldest_unacked_age_seconds{job="w", instance="a", vhost="/", queue="jobs", consumer="1.1", connection="c1", client="mailer"}'
        values: "0+60x20 0x3"
      - series: 'warren_detailed_consumer_messages_acked_total{job="w", instance="a", vhost="/", queue="jobs", consumer="1.1", connection="c1", client="mailer"}'
        values: "7x20 8x3"
      - series: 'warren_detailed_consumer_oldest_unacked_age_seconds{job="w", instance="a", vhost="/", queue="jobs", consumer="1.2", connection="c2"}'
        values: "0+60x20 0x3"
      - series: 'warren_detailed_consumer_messages_acked_total{job="w", instance="a", vhost="/", queue="jobs", consumer="1.2", connection="c2"}'
        values: "0x24"
      - series: 'warren_detailed_consumer_oldest_unacked_age_seconds{job="w", instance="a", vhost="/", queue="jobs", consumer="1.3", connection="c3", client="slow"}'
        values: "1800x24"
      - series: 'warren_detailed_consumer_messages_acked_total{job="w", instance="a", vhost="/", queue="jobs", consumer="1.3", connection="c3", client="slow"}'
        values: "0+1x24"
      - series: 'warren_detailed_consumer_oldest_unacked_age_seconds{job="w", instance="a", vhost="/", queue="jobs", consumer="1.4", connection="c4", client="idle"}'
        values: "0x24"
      - series: 'warren_detailed_consumer_messages_acked_total{job="w", instance="a", vhost="/", queue="jobs", consumer="1.4", connection="c4", client="idle"}'
        values: "5x24"
    alert_rule_test:
      - { alertname: WarrenWorkerStuck, eval_time: 16m }
      - alertname: WarrenWorkerStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, vhost: /, queue: jobs, client: mailer, connection: c1 }
            exp_annotations: { summary: "Worker mailer has held a message of queue jobs of / for 20m 0s, and acks nothing." }
          - exp_labels: { severity: warning, job: w, vhost: /, queue: jobs, connection: c2 }
            exp_annotations: { summary: "Worker c2 has held a message of queue jobs of / for 20m 0s, and acks nothing." }
      - { alertname: WarrenWorkerStuck, eval_time: 22m }

  - name: dead letters that stay held are reported through a change of leader, and those that move on are not
    interval: 1m
    input_series:
      - series: 'warren_detailed_queue_dead_letters_held{job="w", instance="a", vhost="/", queue="stuck"}'
        values: "3x7 stale"
      - series: 'warren_detailed_queue_dead_letters_held{job="w", instance="b", vhost="/", queue="stuck"}'
        values: "_x8 3x12"
      - series: 'warren_detailed_queue_dead_letters_held{job="w", instance="b", vhost="/", queue="brief"}'
        values: "5x10 0x10"
    alert_rule_test:
      - { alertname: WarrenDeadLettersHeld, eval_time: 14m }
      - alertname: WarrenDeadLettersHeld
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, vhost: /, queue: stuck }
            exp_annotations: { summary: "Queue stuck of / holds dead letters that have no queue to go to." }

  - name: a virtual host that stays near its quota is reported through a change of leader, but no burst or closed one
    interval: 1m
    input_series:
      - { series: 'warren_vhost_stored_bytes{job="w", instance="a", vhost="shop"}', values: "900x2 stale" }
      - { series: 'warren_vhost_max_bytes{job="w", instance="a", vhost="shop"}', values: "1000x2 stale" }
      - { series: 'warren_vhost_stored_bytes{job="w", instance="b", vhost="shop"}', values: "_x3 950x3 100x3" }
      - { series: 'warren_vhost_max_bytes{job="w", instance="b", vhost="shop"}', values: "_x3 1000x7" }
      - { series: 'warren_vhost_stored_bytes{job="w", instance="b", vhost="burst"}', values: "0 0 1000x3 0x4" }
      - { series: 'warren_vhost_max_bytes{job="w", instance="b", vhost="burst"}', values: "1000x10" }
      - { series: 'warren_vhost_stored_bytes{job="w", instance="b", vhost="roomy"}', values: "1600x10" }
      - { series: 'warren_vhost_max_bytes{job="w", instance="b", vhost="roomy"}', values: "2000x10" }
      - { series: 'warren_vhost_stored_bytes{job="w", instance="b", vhost="closed"}', values: "5x10" }
      - { series: 'warren_vhost_max_bytes{job="w", instance="b", vhost="closed"}', values: "0x10" }
    alert_rule_test:
      - { alertname: WarrenVhostNearQuota, eval_time: 4m }
      - alertname: WarrenVhostNearQuota
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, vhost: shop }
            exp_annotations: { summary: "Virtual host shop of cluster w holds 95% of its max-bytes." }
      - { alertname: WarrenVhostNearQuota, eval_time: 7m }

  - name: an issuer is reported while every fetch fails, but not if some work, nor for another issuer's failures
    interval: 1m
    input_series:
      - series: 'warren_issuer_fetches_total{job="w", instance="a", issuer="oauth", outcome="failed"}'
        values: "0+2x15 30x4"
      - series: 'warren_issuer_fetches_total{job="w", instance="a", issuer="oauth", outcome="ok"}'
        values: "0x15 1x4"
      - series: 'warren_issuer_fetches_total{job="w", instance="a", issuer="kubernetes", outcome="failed"}'
        values: "0x20"
      - series: 'warren_issuer_fetches_total{job="w", instance="a", issuer="kubernetes", outcome="ok"}'
        values: "1x4 2x4 3x4 4x5"
      - series: 'warren_issuer_fetches_total{job="w", instance="b", issuer="oauth", outcome="failed"}'
        values: "0+1x20"
      - series: 'warren_issuer_fetches_total{job="w", instance="b", issuer="oauth", outcome="ok"}'
        values: "1x4 2x4 3x4 4x5"
    alert_rule_test:
      - { alertname: WarrenIssuerUnreachable, eval_time: 10m }
      - alertname: WarrenIssuerUnreachable
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a, issuer: oauth }
            exp_annotations: { summary: "Node a cannot fetch the keys of its oauth issuer." }
      - { alertname: WarrenIssuerUnreachable, eval_time: 16m }

  - name: a link that stays stuck is reported, also across a move to another node, and one that soon recovers is not
    interval: 1m
    input_series:
      - series: 'warren_link_stuck{job="w", instance="a", vhost="shop", kind="shovel", name="orders"}'
        values: "1x2 stale"
      - series: 'warren_link_stuck{job="w", instance="b", vhost="shop", kind="shovel", name="orders"}'
        values: "_x3 1x3 0x3"
      - series: 'warren_link_stuck{job="w", instance="a", vhost="shop", kind="exchange", name="news", upstream="east"}'
        values: "1x6 0x3"
      - series: 'warren_link_stuck{job="w", instance="a", vhost="shop", kind="exchange", name="news", upstream="west"}'
        values: "1x3 0 1x3 0x1"
    alert_rule_test:
      - { alertname: WarrenLinkStuck, eval_time: 4m }
      - alertname: WarrenLinkStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, vhost: shop, kind: shovel, name: orders }
            exp_annotations: { summary: "The shovel orders of shop is stuck." }
          - exp_labels: { severity: warning, job: w, vhost: shop, kind: exchange, name: news, upstream: east }
            exp_annotations: { summary: "The link from upstream east to exchange news of shop is stuck." }
      - { alertname: WarrenLinkStuck, eval_time: 8m }
