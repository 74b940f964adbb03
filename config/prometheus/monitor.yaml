apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: berth-manager
  namespace: berth-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth-manager}
  podMetricsEndpoints:
    # The metrics' own namespace label is the Cluster's.
    - {port: diagnostics, honorLabels: true}
