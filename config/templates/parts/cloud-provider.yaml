# The KubeVirt cloud provider runs beside the VMs. Berth deletes these objects with the Cluster, by their name and label.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "${CLUSTER_NAME}-cloud-provider"
  namespace: "${NAMESPACE}"
  labels: {cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "${CLUSTER_NAME}-cloud-provider"
  namespace: "${NAMESPACE}"
  labels: {cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"}
rules:
  - {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [get, list, watch]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, update, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "${CLUSTER_NAME}-cloud-provider"
  namespace: "${NAMESPACE}"
  labels: {cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "${CLUSTER_NAME}-cloud-provider"}
subjects: [{kind: ServiceAccount, name: "${CLUSTER_NAME}-cloud-provider", namespace: "${NAMESPACE}"}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "${CLUSTER_NAME}-cloud-provider"
  namespace: "${NAMESPACE}"
  labels: {cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"}
data:
  # Berth gives each Node its zone, so the provider needs no right to read hosts.
  cloud-config: |
    namespace: "${NAMESPACE}"
    instancesV2: {enabled: true, zoneAndRegionEnabled: false}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "${CLUSTER_NAME}-cloud-provider"
  namespace: "${NAMESPACE}"
  labels: {cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kubevirt-cloud-provider, app.kubernetes.io/instance: "${CLUSTER_NAME}"}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubevirt-cloud-provider, app.kubernetes.io/instance: "${CLUSTER_NAME}"}
    spec:
      serviceAccountName: "${CLUSTER_NAME}-cloud-provider"
      containers:
        - name: cloud-provider
          image: "${BERTH_CLOUD_PROVIDER_IMAGE:=quay.io/kubevirt/kubevirt-cloud-controller-manager:v0.5.1}"
          command: [/bin/kubevirt-cloud-controller-manager]
          args:
            - --cloud-provider=kubevirt
            - --cloud-config=/config/cloud-config
            - --kubeconfig=/workload/value
            - --cluster-name=${CLUSTER_NAME}
            - --authentication-skip-lookup=true
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: workload, mountPath: /workload, readOnly: true}
      volumes:
        - {name: config, configMap: {name: "${CLUSTER_NAME}-cloud-provider"}}
        - {name: workload, secret: {secretName: "${CLUSTER_NAME}-kubeconfig"}}
