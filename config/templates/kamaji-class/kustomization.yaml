# The class berth-kamaji is the class berth with a hosted control plane.
resources:
  - ../clusterclass-berth.yaml
  - control-plane.yaml
nameSuffix: -kamaji
patches:
  - target: {kind: ClusterClass}
    path: class.yaml
  - target: {kind: BerthClusterTemplate}
    patch: |
      - {op: replace, path: /spec/template/spec/controlPlaneService/type, value: None}
  - target: {kind: KubeadmControlPlaneTemplate}
    patch: |
      $patch: delete
      kind: KubeadmControlPlaneTemplate
      metadata: {name: berth}
