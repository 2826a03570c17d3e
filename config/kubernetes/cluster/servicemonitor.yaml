# For a cluster, in place of ../servicemonitor.yaml.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: recallmon
  labels:
    app.kubernetes.io/name: recallmon
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: recallmon
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
      authorization:
        credentials: { name: recallmon, key: read-token }
      relabelings:
        - sourceLabels: [__meta_kubernetes_service_name, __meta_kubernetes_namespace]
          separator: .
          targetLabel: instance
        - sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: member
        - action: labeldrop
          regex: pod
      # The model metrics stay the same series, whichever replica exports them. They have a model or a source, and the
      # regex has no group, so `member` becomes empty.
      metricRelabelings:
        - sourceLabels: [model, source]
          regex: (?s).+;.*|.*;.+
          targetLabel: member
          replacement: $1
