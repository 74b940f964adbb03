# Installs Berth into a management cluster: kubectl apply --server-side -k config/default
resources:
  - namespace.yaml
  - ../crd
  - ../admission
  - ../rbac
  - ../manager
labels:
  - pairs:
      cluster.x-k8s.io/provider: infrastructure-berth
