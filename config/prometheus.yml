# For a Prometheus, an Alertmanager and a recallmon on one machine.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # The rule RecallmonDown looks for this job name.
  - job_name: recallmon
    static_configs:
      - targets: ["127.0.0.1:10172"]
    # If the daemon has a read token:
    # authorization:
    #   credentials_file: /etc/prometheus/recallmon-read-token
