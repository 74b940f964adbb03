# What Berth needs in a namespace where it runs KubeVirt VMs.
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
    verbs: [get, list, watch, patch, delete]
  # The API server authorizes the first, and virt-api then the second.
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachineinstances/evacuate, virtualmachineinstances/evacuate/cancel]
    verbs: [update]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [list, watch]
  - apiGroups: [instancetype.kubevirt.io]
    resources: [virtualmachineinstancetypes, virtualmachinepreferences]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list, watch]
  # Its uid tells this cluster from any other.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [default]
    verbs: [get, list, watch]
