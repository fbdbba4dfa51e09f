# Scrapes the three nodes of `make cluster`. For another cluster, change the targets.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: warren
    static_configs: &nodes
      - targets: ["127.0.0.1:15692", "127.0.0.1:15693", "127.0.0.1:15694"]

  # Series for each queue and consumer. Without this job, only the panels and alerts about single ones are lost.
  - job_name: warren-queues
    metrics_path: /metrics/detailed
    params:
      family: [queue_coarse_metrics, queue_metrics, consumer_metrics]
    static_configs: *nodes
