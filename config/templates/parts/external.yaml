apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthCluster
metadata:
  name: "${CLUSTER_NAME}"
  namespace: "${NAMESPACE}"
spec:
  infrastructure:
    kubeconfigSecretName: "${BERTH_KUBECONFIG_SECRET}"
    namespace: "${BERTH_VM_NAMESPACE}"
  controlPlaneService:
    type: "${BERTH_SERVICE_TYPE:=LoadBalancer}"
  network:
    persistentAddresses: ${BERTH_PERSISTENT_ADDRESSES:=false}
