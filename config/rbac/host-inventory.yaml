# What Berth reads cluster-wide to check placement. It works without.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-host-inventory
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumes, pods]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csistoragecapacities, storageclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [kubevirt.io]
    resources: [kubevirts]
    verbs: [list, watch]
  - apiGroups: [instancetype.kubevirt.io]
    resources: [virtualmachineclusterinstancetypes, virtualmachineclusterpreferences]
    verbs: [list, watch]
  # A VM may name a network of another namespace.
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [topology.tanzu.vmware.com]
    resources: [availabilityzones]
    verbs: [list, watch]
  # To check the passthrough against this KubeVirt's own fields.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [virtualmachines.kubevirt.io]
    verbs: [list, watch]
