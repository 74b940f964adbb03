apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthCluster
metadata:
  name: "${CLUSTER_NAME}"
  namespace: "${NAMESPACE}"
spec:
  controlPlaneService:
    type: "${BERTH_SERVICE_TYPE:=LoadBalancer}"
  network:
    persistentAddresses: ${BERTH_PERSISTENT_ADDRESSES:=false}
