apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
  namespace: "${NAMESPACE}"
spec:
  # A guest's own address comes from the infrastructure's Pod range, and it uses the infrastructure's DNS. So
  # the ranges and the domain must differ from that cluster's.
  clusterNetwork:
    pods:
      cidrBlocks: ["${BERTH_POD_CIDR:=10.243.0.0/16}"]
    services:
      cidrBlocks: ["${BERTH_SERVICE_CIDR:=10.95.0.0/16}"]
    serviceDomain: "${BERTH_SERVICE_DOMAIN:=workload.local}"
  topology:
    classRef: {name: berth}
    version: "${KUBERNETES_VERSION}"
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT}
    workers:
      machineDeployments:
        - class: worker
          name: md-0
          replicas: ${WORKER_MACHINE_COUNT}
    variables:
      - {name: image, value: "${BERTH_NODE_IMAGE}"}
      - {name: criSocket, value: "${BERTH_CRI_SOCKET:=unix:///run/containerd/containerd.sock}"}
      - {name: serviceType, value: "${BERTH_SERVICE_TYPE:=LoadBalancer}"}
      - name: persistentAddresses
        value: ${BERTH_PERSISTENT_ADDRESSES:=false}
      - name: controlPlane
        value:
          cpus: ${BERTH_CONTROL_PLANE_CPUS:=2}
          memory: "${BERTH_CONTROL_PLANE_MEMORY:=4Gi}"
      - name: worker
        value:
          cpus: ${BERTH_WORKER_CPUS:=2}
          memory: "${BERTH_WORKER_MEMORY:=4Gi}"
