# This lets the tenant read every Node, Pod and PersistentVolume of the infrastructure cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "berth-host-inventory-${BERTH_VM_NAMESPACE}"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-host-inventory}
subjects: [{kind: ServiceAccount, name: berth, namespace: "${BERTH_VM_NAMESPACE}"}]
