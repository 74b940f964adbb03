apiVersion: cluster.k8s.io/v1alpha1
kind: MachineDeployment
metadata:
  name: web
  annotations:
    cluster.k8s.io/cluster-api-autoscaler-node-group-max-size: "5"
    kubectl.kubernetes.io/last-applied-configuration: '{"kubeconfig": "hush-applied"}'
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  template:
    spec:
      metadata: {labels: {tier: front, node-role.kubernetes.io/web: ""}}
      taints: [{key: web, effect: NoSchedule}]
      versions: {kubelet: 1.34.3}
      providerSpec:
        value:
          cloudProvider: kubevirt
          operatingSystem: rhel
          operatingSystemSpec: {rhsmOfflineToken: hush-token}
          sshPublicKeys: [ssh-ed25519 AAAA]
          cloudProviderSpec:
            clusterName: oak
            auth: {kubeconfig: {value: hush-kubeconfig}}
            affinity: {}
            topologySpreadConstraints: []
            virtualMachine:
              location: {zone: east}
              template:
                cpus: 1500m
                memory: {value: 4Gi}
                primaryDisk:
                  osImage: https://me:hush-password@images.invalid/node.img?token=hush-query
                  extraHeaders: ["Authorization: hush-header"]
                  size: 10Gi
                secondaryDisks: [{size: 5Gi}]
