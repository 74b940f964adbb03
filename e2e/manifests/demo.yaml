# The demo's cluster. No pool names a zone.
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
spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata: {name: control-plane}
spec:
  template:
    spec: {cpus: 2, memory: 8Gi, image: example.invalid/node:v1.34}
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
  kubeadmConfigSpec:
    clusterConfiguration:
      # The lab has no kubelet through which a stacked etcd could be checked. Nothing dials this endpoint.
      etcd:
        external:
          endpoints: ["https://127.0.0.1:2379"]
          caFile: /etc/kubernetes/pki/etcd/ca.crt
          certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt
          keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: worker}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration: {name: "{{ ds.meta_data.hostname }}"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata: {name: web}
spec:
  template:
    spec:
      cpus: 4
      memory: 8Gi
      image: example.invalid/node:v1.34
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: web}
spec:
  clusterName: oak
  replicas: 4
  selector: {}
  template:
    spec:
      clusterName: oak
      version: v1.34.2
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: worker}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: BerthMachineTemplate, name: web}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata: {name: db}
spec:
  template:
    spec:
      cpus: 8
      memory: 48Gi
      image: example.invalid/node:v1.34
      rootDisk: {size: 40Gi}
      placement: {maxPerHost: 1, apartFrom: [batch]}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: db}
spec:
  clusterName: oak
  replicas: 2
  selector: {}
  template:
    spec:
      clusterName: oak
      version: v1.34.2
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: worker}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: BerthMachineTemplate, name: db}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata: {name: batch}
spec:
  template:
    spec:
      cpus: 8
      memory: 24Gi
      image: example.invalid/node:v1.34
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: batch}
spec:
  clusterName: oak
  replicas: 3
  selector: {}
  template:
    spec:
      clusterName: oak
      version: v1.34.2
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: worker}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: BerthMachineTemplate, name: batch}
