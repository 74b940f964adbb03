# Seven hosts in three zones, and a cluster that nearly fills them.
#
#   berth plan -f examples/fleet.yaml
#
# Each pool stays in one zone, and only east can hold all of db. A scheduler that takes one VM at a time sends
# the first web VM to the emptiest host, in east, which draws the rest of web there and leaves db short.
apiVersion: v1
kind: NodeList
items:
  - metadata:
      name: east-1
      labels:
        <<: &kubevirt-host {kubernetes.io/arch: amd64, kubevirt.io/schedulable: "true"}
        kubernetes.io/hostname: east-1
        topology.kubernetes.io/zone: east
    status:
      allocatable:
        <<: &room
          cpu: 32
          pods: 110
          ephemeral-storage: 500Gi
          devices.kubevirt.io/kvm: 1k
          devices.kubevirt.io/tun: 1k
          devices.kubevirt.io/vhost-net: 1k
        memory: 80Gi
  - metadata:
      name: east-2
      labels: {<<: *kubevirt-host, kubernetes.io/hostname: east-2, topology.kubernetes.io/zone: east}
    status: {allocatable: {<<: *room, memory: 72Gi}}
  - metadata:
      name: north-1
      labels: {<<: *kubevirt-host, kubernetes.io/hostname: north-1, topology.kubernetes.io/zone: north}
    status: {allocatable: {<<: *room, memory: 48Gi}}
  - metadata:
      name: north-2
      labels: {<<: *kubevirt-host, kubernetes.io/hostname: north-2, topology.kubernetes.io/zone: north}
    status: {allocatable: {<<: *room, memory: 32Gi}}
  - metadata:
      name: west-1
      labels: {<<: *kubevirt-host, kubernetes.io/hostname: west-1, topology.kubernetes.io/zone: west}
    status: {allocatable: {<<: *room, memory: 48Gi}}
  - metadata:
      name: west-2
      labels: {<<: *kubevirt-host, kubernetes.io/hostname: west-2, topology.kubernetes.io/zone: west}
    status: {allocatable: {<<: *room, memory: 40Gi}}
  - metadata:
      name: west-3
      labels: {<<: *kubevirt-host, kubernetes.io/hostname: west-3, topology.kubernetes.io/zone: west}
    spec: {unschedulable: true}
    status: {allocatable: {<<: *room, memory: 64Gi}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: oak}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: BerthCluster, name: oak}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: control-plane}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthCluster
metadata: {name: oak}
spec: {backend: KubeVirt}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: control-plane}
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: BerthMachineTemplate, name: control-plane}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata: {name: control-plane}
spec:
  template:
    spec:
      cpus: 2
      memory: 4Gi
      image: registry.example.com/node:v1.34.3
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: web}
spec:
  clusterName: oak
  replicas: 6
  selector: {}
  template:
    spec:
      clusterName: oak
      version: v1.34.3
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: worker}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: BerthMachineTemplate, name: web}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata: {name: web}
spec:
  template:
    spec:
      cpus: 4
      memory: 12Gi
      image: registry.example.com/node:v1.34.3
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: db}
spec:
  clusterName: oak
  replicas: 4
  selector: {}
  template:
    spec:
      clusterName: oak
      version: v1.34.3
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: worker}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: BerthMachineTemplate, name: db}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata: {name: db}
spec:
  template:
    spec:
      cpus: 8
      memory: 32Gi
      image: registry.example.com/node:v1.34.3
      placement: {maxPerHost: 2}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: cache}
spec:
  clusterName: oak
  replicas: 3
  selector: {}
  template:
    spec:
      clusterName: oak
      version: v1.34.3
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: worker}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: BerthMachineTemplate, name: cache}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata: {name: cache}
spec:
  template:
    spec:
      cpus: 2
      memory: 16Gi
      image: registry.example.com/node:v1.34.3
      placement: {apartFrom: [db]}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: worker}
spec:
  template:
    spec: {format: cloud-config}
