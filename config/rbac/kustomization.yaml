resources:
  - manager.yaml
  - infrastructure.yaml
  - local-infrastructure.yaml
