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
      required: false
      schema:
        openAPIV3Schema:
          description: A container disk with the cluster's Kubernetes version. Give this or goldenImage.
          type: string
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
          enum: [LoadBalancer, ClusterIP, NodePort, None]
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
    - name: rootDisk
      required: false
      schema:
        openAPIV3Schema:
          description: A persistent root disk. Without it or goldenImage, a machine boots from an ephemeral disk.
          type: object
          properties:
            size: {type: string}
            storageClassName: {type: string}
            accessModes: &access-modes
              type: array
              items: {type: string, enum: [ReadWriteOnce, ReadWriteOncePod, ReadWriteMany]}
            volumeMode: &volume-mode {type: string, enum: [Filesystem, Block]}
    - name: goldenImage
      required: false
      schema:
        openAPIV3Schema:
          description: The source from which CDI copies each root disk. It is used in place of image.
          type: object
          properties:
            kind: {type: string, enum: [DataSource, PersistentVolumeClaim]}
            namespace: {type: string}
            name: {type: string}
          x-kubernetes-validations: [{rule: has(self.kind) == has(self.name), message: give both kind and name}]
    - name: disks
      required: false
      schema:
        openAPIV3Schema:
          description: Data disks, as in a BerthMachine's spec.disks.
          type: array
          items:
            type: object
            required: [name]
            properties:
              name: {type: string}
              size: {type: string}
              storageClassName: {type: string}
              accessModes: *access-modes
              volumeMode: *volume-mode
              claimName: {type: string}
              hotplug: {type: boolean}
    - name: networks
      required: false
      schema:
        openAPIV3Schema:
          description: Interfaces and their address pools, as in a BerthMachine's spec.networks.
          type: array
          items:
            type: object
            required: [name]
            properties:
              name: {type: string}
              multus: {type: string}
              nameservers: &strings {type: array, items: {type: string}}
              addressesFromPools:
                type: array
                items:
                  type: object
                  required: [apiGroup, kind, name]
                  properties:
                    apiGroup: {type: string}
                    kind: {type: string}
                    name: {type: string}
                    zone: {type: string}
    - name: gpus
      required: false
      schema:
        openAPIV3Schema:
          description: The GPUs of each worker. A deviceName is a resource that the hosts offer.
          type: array
          items:
            type: object
            required: [name, deviceName]
            properties:
              name: {type: string}
              deviceName: {type: string}
    - name: placement
      required: false
      schema:
        openAPIV3Schema:
          description: Where machines may run, as in a BerthMachine's spec.placement.
          type: object
          properties:
            zonePolicy: {type: string, enum: [SingleZone, Spread]}
            maxPerHost: {type: integer, minimum: 1}
            sameZoneAs: *strings
            apartFrom: *strings
            nodeSelector: {type: object, additionalProperties: {type: string}}
            nodeAffinity: &as-in-a-pod {type: object, x-kubernetes-preserve-unknown-fields: true}
            tolerations: {type: array, items: *as-in-a-pod}
            topologySpreadConstraints: {type: array, items: *as-in-a-pod}
    - name: infrastructure
      required: false
      schema:
        openAPIV3Schema: &infrastructure
          description: Another cluster to run the VMs in. Fixed after creation.
          type: object
          required: [kubeconfigSecretName]
          properties:
            kubeconfigSecretName: {type: string}
            namespace: {type: string}
    - name: zones
      required: false
      schema:
        openAPIV3Schema:
          description: The zones that machines may use. A MachineDeployment's failureDomain chooses one for its pool.
          type: array
          items:
            type: object
            required: [name]
            properties:
              name: {type: string}
              controlPlane: {type: boolean}
              infrastructure: *infrastructure
    - name: zoneKey
      required: false
      schema:
        openAPIV3Schema:
          description: The host label whose values are the zones. Fixed after creation.
          type: string
    - name: controlPlaneEndpoint
      required: false
      schema:
        openAPIV3Schema:
          description: An address of your own for the API server, which a control plane on several sites needs.
          type: object
          required: [host, port]
          properties:
            host: {type: string}
            port: {type: integer, minimum: 1, maximum: 65535}
  # A variable that is not set, or is empty, changes nothing. kamaji-class/ refers to these by position.
  patches:
    - name: service
      definitions:
        - selector: &cluster
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: BerthClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneService/type
              valueFrom: {variable: serviceType}
    - name: controlPlane
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: BerthMachineTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/cpus
              valueFrom: {variable: controlPlane.cpus}
            - op: add
              path: /spec/template/spec/memory
              valueFrom: {variable: controlPlane.memory}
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
    - name: controlPlaneEndpoint
      enabledIf: "{{ if .controlPlaneEndpoint }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneEndpoint
              valueFrom: {variable: controlPlaneEndpoint}
    - name: image
      enabledIf: "{{ if and .image (not .goldenImage) }}true{{ end }}"
      definitions:
        - selector: &machines
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: BerthMachineTemplate
            matchResources: {controlPlane: true, machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/image
              valueFrom: {variable: image}
    - name: noImage
      enabledIf: "{{ if or .goldenImage (not .image) }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - {op: remove, path: /spec/template/spec/image}
    - name: rootDisk
      enabledIf: "{{ if or .rootDisk .goldenImage }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/rootDisk
              valueFrom: {template: "{{ if .rootDisk }}{{ toJson .rootDisk }}{{ else }}{}{{ end }}"}
    - name: goldenImage
      enabledIf: "{{ if .goldenImage }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/rootDisk/cloneFrom
              valueFrom: {variable: goldenImage}
    - name: disks
      enabledIf: "{{ if .disks }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/disks
              valueFrom: {variable: disks}
    - name: networks
      enabledIf: "{{ if .networks }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/networks
              valueFrom: {variable: networks}
    - name: placement
      enabledIf: "{{ if .placement }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/placement
              valueFrom: {variable: placement}
    - name: worker
      definitions:
        - selector: &workers
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: BerthMachineTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/cpus
              valueFrom: {variable: worker.cpus}
            - op: add
              path: /spec/template/spec/memory
              valueFrom: {variable: worker.memory}
            - op: add
              path: /spec/template/spec/placement/zonePolicy
              valueFrom: {template: "{{ or .placement.zonePolicy .worker.zonePolicy }}"}
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/joinConfiguration/nodeRegistration/criSocket
              valueFrom: {variable: criSocket}
    - name: gpus
      enabledIf: "{{ if .gpus }}true{{ end }}"
      definitions:
        - selector: *workers
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubevirt
              valueFrom:
                template: |
                  virtualMachineTemplate:
                    spec:
                      template:
                        spec:
                          domain:
                            devices:
                              gpus: {{ toJson .gpus }}
    - name: persistentAddresses
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/network/persistentAddresses
              valueFrom: {variable: persistentAddresses}
    - name: infrastructure
      enabledIf: "{{ if .infrastructure }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/infrastructure
              valueFrom: {variable: infrastructure}
    - name: zones
      enabledIf: "{{ if .zones }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/zones
              valueFrom: {variable: zones}
    - name: zoneKey
      enabledIf: "{{ if .zoneKey }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/zoneKey
              valueFrom: {variable: zoneKey}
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
