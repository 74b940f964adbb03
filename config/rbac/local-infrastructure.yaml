# Lets VMs run in the management cluster itself. Leave these out if every Cluster has an external infrastructure.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-vms
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-vms}
subjects: [{kind: ServiceAccount, name: berth-manager, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-host-inventory
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-host-inventory}
subjects: [{kind: ServiceAccount, name: berth-manager, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-vm-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-vm-operator}
subjects: [{kind: ServiceAccount, name: berth-manager, namespace: berth-system}]
