# kind applies this file, and fails if it is empty. start.sh sets up the Pod network.
apiVersion: v1
kind: ConfigMap
metadata: {name: no-network-plugin, namespace: kube-system}
