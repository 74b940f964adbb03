apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
  - {role: worker, labels: {topology.kubernetes.io/zone: east}}
  - {role: worker, labels: {topology.kubernetes.io/zone: north}}
  - {role: worker, labels: {topology.kubernetes.io/zone: west}}
