# Short intervals, since the demo's cycle takes minutes.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: recallmon
    static_configs:
      - targets: ["recallmon:10172"]

  # The profile `cluster`. Without it these names do not resolve, and the job has no targets.
  - job_name: recallmon-cluster
    dns_sd_configs:
      - { names: [recallmon-1, recallmon-2, recallmon-3], type: A, port: 10172, refresh_interval: 10s }
    relabel_configs:
      - { target_label: job, replacement: recallmon }
      - { target_label: instance, replacement: cluster }
      - { target_label: member, source_labels: [__meta_dns_name] }
    # The model metrics stay the same series, whichever replica exports them.
    metric_relabel_configs:
      - { source_labels: [model, source], separator: "", regex: "(?s).+", target_label: member, replacement: "" }
