# What Berth needs in a namespace of a vSphere Supervisor.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-vm-operator
rules:
  - apiGroups: [vmoperator.vmware.com]
    resources: [virtualmachinesetresourcepolicies]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [vmoperator.vmware.com]
    resources: [virtualmachinegroups, virtualmachines, virtualmachineservices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [vmoperator.vmware.com]
    resources: [virtualmachineclasses]
    verbs: [list, watch]
  - apiGroups: [topology.tanzu.vmware.com]
    resources: [zones]
    verbs: [list, watch]
  - apiGroups: [netoperator.vmware.com]
    resources: [networks]
    verbs: [list, watch]
  # Some refusals show only in an event.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, secrets]
    verbs: [get, list, watch, create, patch, delete]
  # Its uid tells this cluster from any other.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [default]
    verbs: [get, list, watch]
