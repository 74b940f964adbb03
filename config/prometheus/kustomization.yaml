# For the Prometheus Operator: kubectl apply -k config/prometheus
resources:
  - monitor.yaml
  - alerts.yaml
