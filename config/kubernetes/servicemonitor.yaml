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
        # The pod's address changes when it is replaced, which would end a firing alert and start another.
        - sourceLabels: [__meta_kubernetes_pod_name, __meta_kubernetes_namespace]
          separator: .
          targetLabel: instance
