apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
