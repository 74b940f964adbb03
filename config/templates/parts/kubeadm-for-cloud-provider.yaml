apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: "${CLUSTER_NAME}-control-plane"
  namespace: "${NAMESPACE}"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: "${KUBERNETES_VERSION}"
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: BerthMachineTemplate
        name: "${CLUSTER_NAME}-control-plane"
  kubeadmConfigSpec:
    initConfiguration:
      nodeRegistration:
        criSocket: "${BERTH_CRI_SOCKET:=unix:///run/containerd/containerd.sock}"
        kubeletExtraArgs: [{name: cloud-provider, value: external}]
    joinConfiguration:
      nodeRegistration:
        criSocket: "${BERTH_CRI_SOCKET:=unix:///run/containerd/containerd.sock}"
        kubeletExtraArgs: [{name: cloud-provider, value: external}]
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: "${CLUSTER_NAME}-md-0"
  namespace: "${NAMESPACE}"
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          criSocket: "${BERTH_CRI_SOCKET:=unix:///run/containerd/containerd.sock}"
          kubeletExtraArgs: [{name: cloud-provider, value: external}]
