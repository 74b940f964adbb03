# An edit of these specs would change no VM, so it is refused rather than ignored.
# A rule in the CRD could neither see into the kubevirt passthrough nor tell a dry run from a write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-fixed-specs
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [infrastructure.cluster.x-k8s.io]
        apiVersions: [v1alpha1]
        operations: [UPDATE]
        resources: [berthclustertemplates, berthmachines, berthmachinetemplates]
  matchConditions:
    # The topology controller compares templates by a dry run, and rotates them if they differ.
    - name: not-a-topology-dry-run
      expression: >-
        !(request.dryRun && 'topology.cluster.x-k8s.io/dry-run' in object.metadata.?annotations.orValue({}))
  variables:
    - name: after
      expression: "object.kind == 'BerthMachine' ? dyn(object.spec) : dyn(object.spec).template.spec"
    - name: before
      expression: "object.kind == 'BerthMachine' ? dyn(oldObject.spec) : dyn(oldObject.spec).template.spec"
    - name: changed
      expression: >-
        (variables.after.map(field, field) + variables.before.map(field, field)).filter(field,
          !(object.kind == 'BerthMachine' && field in ['providerID', 'architecture']) &&
          !(field in variables.after && field in variables.before && variables.after[field] == variables.before[field]))
  validations:
    - expression: size(variables.changed) == 0
      messageExpression: >-
        (object.kind == 'BerthMachine' ? 'spec.' : 'spec.template.spec.') + string(variables.changed[0]) +
        ' is fixed after creation; make a new template and refer to that'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-fixed-specs
spec:
  policyName: berth-fixed-specs
  validationActions: [Deny]
