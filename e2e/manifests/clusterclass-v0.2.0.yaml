apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: berth
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: BerthClusterTemplate, name: berth}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: berth}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: BerthMachineTemplate, name: berth}
    healthCheck:
      checks:
        nodeStartupTimeoutSeconds: 0
        unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 300}]
      remediation:
        triggerIf: {unhealthyLessThanOrEqualTo: 1}
  workers:
    machineDeployments:
      - class: worker
        bootstrap:
          templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: berth}
        infrastructure:
          templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: BerthMachineTemplate, name: berth}
        healthCheck:
          checks:
            nodeStartupTimeoutSeconds: 0
            unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 300}]
          remediation:
            triggerIf: {unhealthyLessThanOrEqualTo: 40%}
  variables:
    - name: image
      required: true
      schema:
        openAPIV3Schema: {description: A container disk with the cluster's Kubernetes version., type: string}
    - name: criSocket
      required: true
      schema:
        openAPIV3Schema:
          description: The socket of the image's container runtime.
          type: string
          default: unix:///run/containerd/containerd.sock
    - name: serviceType
      required: true
      schema:
        openAPIV3Schema:
          description: The type of the Service in front of the control plane.
          type: string
          enum: [LoadBalancer, ClusterIP, NodePort]
          default: LoadBalancer
    - name: persistentAddresses
      required: true
      schema:
        openAPIV3Schema: {description: The network keeps a VM's address when it moves., type: boolean, default: false}
    - name: controlPlane
      required: true
      schema:
        openAPIV3Schema:
          description: The size of a control-plane machine.
          type: object
          default: {}
          properties:
            cpus: {type: integer, minimum: 1, default: 2}
            memory: {type: string, default: 4Gi}
    - name: worker
      required: true
      schema:
        openAPIV3Schema:
          description: A worker's size and zone policy. Each MachineDeployment can override it.
          type: object
          default: {}
          properties:
            cpus: {type: integer, minimum: 1, default: 2}
            memory: {type: string, default: 4Gi}
            zonePolicy: {type: string, enum: [SingleZone, Spread], default: SingleZone}
  patches:
    - name: settings
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: BerthClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneService/type
              valueFrom: {variable: serviceType}
            - op: add
              path: /spec/template/spec/network/persistentAddresses
              valueFrom: {variable: persistentAddresses}
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: BerthMachineTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/image
              valueFrom: {variable: image}
            - op: add
              path: /spec/template/spec/cpus
              valueFrom: {variable: controlPlane.cpus}
            - op: add
              path: /spec/template/spec/memory
              valueFrom: {variable: controlPlane.memory}
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: BerthMachineTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/image
              valueFrom: {variable: image}
            - op: add
              path: /spec/template/spec/cpus
              valueFrom: {variable: worker.cpus}
            - op: add
              path: /spec/template/spec/memory
              valueFrom: {variable: worker.memory}
            - op: add
              path: /spec/template/spec/placement/zonePolicy
              valueFrom: {variable: worker.zonePolicy}
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/initConfiguration/nodeRegistration/criSocket
              valueFrom: {variable: criSocket}
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/joinConfiguration/nodeRegistration/criSocket
              valueFrom: {variable: criSocket}
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/joinConfiguration/nodeRegistration/criSocket
              valueFrom: {variable: criSocket}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthClusterTemplate
metadata:
  name: berth
spec:
  template:
    spec:
      controlPlaneService: {type: LoadBalancer}
      network: {persistentAddresses: false}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata:
  name: berth
spec:
  template:
    spec:
      cpus: 2
      memory: 4Gi
      image: set-by-the-image-variable
      placement: {zonePolicy: SingleZone}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: berth
spec:
  template:
    spec:
      kubeadmConfigSpec:
        initConfiguration: {nodeRegistration: {criSocket: "unix:///run/containerd/containerd.sock"}}
        joinConfiguration: {nodeRegistration: {criSocket: "unix:///run/containerd/containerd.sock"}}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: berth
spec:
  template:
    spec:
      joinConfiguration: {nodeRegistration: {criSocket: "unix:///run/containerd/containerd.sock"}}
