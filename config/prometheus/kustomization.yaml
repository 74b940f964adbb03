# For the Prometheus Operator: kubectl apply -k config/prometheus
resources:
  - reader.yaml
  - monitor.yaml
  - alerts.yaml
# Grafana's sidecar loads ConfigMaps that have this label.
configMapGenerator:
  - name: berth-dashboard
    namespace: berth-system
    files: [berth.json=dashboard.json]
    options: {disableNameSuffixHash: true, labels: {grafana_dashboard: "1"}}
