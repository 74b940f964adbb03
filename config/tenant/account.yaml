# A tenant's account in an infrastructure cluster, with a token that lasts until its Secret is deleted.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: "${BERTH_VM_NAMESPACE}"
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: berth-token
  namespace: "${BERTH_VM_NAMESPACE}"
  annotations: {kubernetes.io/service-account.name: berth}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-vms
  namespace: "${BERTH_VM_NAMESPACE}"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-vms}
subjects: [{kind: ServiceAccount, name: berth, namespace: "${BERTH_VM_NAMESPACE}"}]
