apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-control-plane"
  namespace: "${NAMESPACE}"
spec:
  template:
    spec:
      image: "${BERTH_NODE_IMAGE}"
      vmOperator:
        className: "${BERTH_CONTROL_PLANE_CLASS:=best-effort-medium}"
        storageClass: "${BERTH_STORAGE_CLASS}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-md-0"
  namespace: "${NAMESPACE}"
spec:
  template:
    spec:
      image: "${BERTH_NODE_IMAGE}"
      vmOperator:
        className: "${BERTH_WORKER_CLASS:=best-effort-medium}"
        storageClass: "${BERTH_STORAGE_CLASS}"
