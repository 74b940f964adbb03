resources:
  - fixed-specs.yaml
