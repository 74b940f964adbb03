apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthCluster
metadata:
  name: "${CLUSTER_NAME}"
  namespace: "${NAMESPACE}"
spec:
  backend: VMOperator
  infrastructure:
    kubeconfigSecretName: "${BERTH_KUBECONFIG_SECRET}"
    namespace: "${BERTH_VM_NAMESPACE}"
