apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: berth-manager
  namespace: berth-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth-manager}
  podMetricsEndpoints:
    - port: diagnostics
      # The metrics' own namespace label is the Cluster's.
      honorLabels: true
      scheme: https
      # Each manager signs its own certificate when it starts. The token is good for nothing but metrics.
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: berth-metrics-reader, key: token}
