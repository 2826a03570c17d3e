apiVersion: 1
providers:
  - name: recallmon
    type: file
    options:
      path: /etc/grafana/dashboards
