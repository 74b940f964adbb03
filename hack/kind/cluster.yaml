apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
# With this plugin, a namespace can keep its Pods off the simulated hosts.
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs: {enable-admission-plugins: "NodeRestriction,PodNodeSelector"}
# lib.sh adds the workers.
nodes:
  - {role: control-plane, labels: {lab.example.com/real: 'true'}}
