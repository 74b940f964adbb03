apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-manager
  namespace: berth-system
---
# What Berth needs in the management cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-manager
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machines, machinesets]
    verbs: [list, watch]
  # Read while a guest is drained for a restart.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedrainrules]
    verbs: [list]
  # To mark Machines for a scale-down or for remediation, and to have one replaced when its host is drained.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [patch, delete]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [k0scontrolplanes, kthreescontrolplanes, kubeadmcontrolplanes, rke2controlplanes, taloscontrolplanes]
    verbs: [list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [berthmachinetemplates]
    verbs: [list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [berthclusters, berthmachines]
    verbs: [list, watch, patch]
  # To give a restored object its owner again takes the right to delete it.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [virtualmachinegroups]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [berthclusters/status, berthmachines/status, berthmachinetemplates/status, virtualmachinegroups/status]
    verbs: [patch]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddressclaims]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddresses]
    verbs: [get, patch]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [globalinclusterippools, inclusterippools]
    verbs: [list, watch]
  # A claim's reference to its machine has blockOwnerDeletion, as the IPAM contract asks.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [berthmachines/finalizers]
    verbs: [update]
  # Read during berth adopt, to learn whose the Service is.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [kubevirtclusters]
    verbs: [get]
  # Bootstrap data and kubeconfigs are read one at a time; the watch is on metadata only.
  # The patch puts a finalizer on an infrastructure kubeconfig.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # To learn who asks for the metrics, and whether they may.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To delete the objects of the cloud-provider flavor with their Cluster. Berth works without these three.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts]
    verbs: [list, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, roles]
    verbs: [list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-manager}
subjects: [{kind: ServiceAccount, name: berth-manager, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-leader-election
  namespace: berth-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-leader-election
  namespace: berth-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-leader-election}
subjects: [{kind: ServiceAccount, name: berth-manager, namespace: berth-system}]
