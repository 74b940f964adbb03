apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: oak, namespace: team}
spec:
  infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtCluster, name: oak}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata: {name: oak, namespace: team}
spec:
  controlPlaneEndpoint: {host: "", port: 0}
  controlPlaneServiceTemplate:
    metadata: {annotations: {example.com/pool: blue}}
  sshKeys: {dataSecretName: oak-ssh-keys}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata: {name: web, namespace: team}
spec:
  template:
    spec:
      virtualMachineBootstrapCheck: {checkStrategy: ssh}
      virtualMachineTemplate:
        metadata: {namespace: team}
        spec:
          runStrategy: Always
          dataVolumeTemplates:
            - metadata: {name: system}
              spec:
                source: {registry: {url: "docker://example.invalid/node:v1", pullMethod: node}}
                pvc:
                  accessModes: [ReadWriteOnce]
                  resources: {requests: {storage: 20Gi}}
            - metadata: {name: scratch}
              spec:
                source: {blank: {}}
                storage:
                  resources: {requests: {storage: 5Gi}}
          template:
            spec:
              architecture: amd64
              nodeSelector: {kubevirt.io/schedulable: "true"}
              tolerations: [{key: vms, operator: Exists}]
              domain:
                cpu: {cores: 4, sockets: 1}
                memory: {guest: 8Gi}
                devices:
                  rng: {}
                  disks:
                    - {name: os, disk: {bus: virtio}}
                    - {name: data, disk: {bus: virtio}}
              volumes:
                - {name: data, dataVolume: {name: scratch}}
                - {name: os, dataVolume: {name: system}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: web, namespace: team}
spec:
  clusterName: oak
  replicas: 2
  template:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: KubevirtMachineTemplate, name: web}
