resources:
  - manager.yaml
  - kubevirt.yaml
  - vm-operator.yaml
  - host-inventory.yaml
  - local-infrastructure.yaml
