apiVersion: operator.cluster.x-k8s.io/v1alpha2
kind: InfrastructureProvider
metadata:
  name: berth
  namespace: berth-system
spec:
  version: VERSION
  fetchConfig:
    selector:
      matchLabels: {provider.cluster.x-k8s.io/name: berth, provider.cluster.x-k8s.io/type: infrastructure}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-VERSION
  namespace: berth-system
  labels:
    provider.cluster.x-k8s.io/name: berth
    provider.cluster.x-k8s.io/type: infrastructure
    provider.cluster.x-k8s.io/version: VERSION
data:
