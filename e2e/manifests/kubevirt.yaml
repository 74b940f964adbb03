# KubeVirt's settings, all at their defaults. Berth reads them, and the stand-in obeys vmRolloutStrategy.
apiVersion: v1
kind: Namespace
metadata: {name: kubevirt}
---
apiVersion: kubevirt.io/v1
kind: KubeVirt
metadata: {name: kubevirt, namespace: kubevirt}
spec: {}
