# KubeVirt's settings. Berth reads them, and the stand-in obeys vmRolloutStrategy and workloadUpdateMethods.
apiVersion: v1
kind: Namespace
metadata: {name: kubevirt}
---
apiVersion: kubevirt.io/v1
kind: KubeVirt
metadata: {name: kubevirt, namespace: kubevirt}
spec:
  # Without this, KubeVirt never starts the migration that a change of volumes needs.
  workloadUpdateStrategy: {workloadUpdateMethods: [LiveMigrate]}
