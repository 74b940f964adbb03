# Generated from crates/api by `make generate`. Do not edit.
resources:
  - berthclusters.yaml
  - berthclustertemplates.yaml
  - berthmachines.yaml
  - berthmachinetemplates.yaml
  - virtualmachinegroups.yaml
