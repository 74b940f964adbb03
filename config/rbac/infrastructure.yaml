# What Berth needs where the VMs run. In an external infrastructure cluster, bind berth-vms in one namespace
# and, for checked placement, berth-host-inventory cluster-wide.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-vms
rules:
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get, list, watch, delete]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstancemigrations]
    verbs: [list, watch, create, delete]
  - apiGroups: [cdi.kubevirt.io]
    resources: [datavolumes]
    verbs: [get, delete]
  - apiGroups: [instancetype.kubevirt.io]
    resources: [virtualmachineinstancetypes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-host-inventory
rules:
  - apiGroups: [""]
    resources: [nodes, persistentvolumes, pods]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [kubevirt.io]
    resources: [kubevirts]
    verbs: [list, watch]
  - apiGroups: [instancetype.kubevirt.io]
    resources: [virtualmachineclusterinstancetypes]
    verbs: [list, watch]
