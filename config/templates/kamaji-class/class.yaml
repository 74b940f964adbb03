- op: replace
  path: /spec/controlPlane
  value:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1alpha2, kind: KamajiControlPlaneTemplate, name: berth-kamaji}
- {op: replace, path: /spec/infrastructure/templateRef/name, value: berth-kamaji}
- {op: replace, path: /spec/workers/machineDeployments/0/bootstrap/templateRef/name, value: berth-kamaji}
- {op: replace, path: /spec/workers/machineDeployments/0/infrastructure/templateRef/name, value: berth-kamaji}

# The control plane has no machines, and Kamaji's provider writes the endpoint.
- {op: test, path: /spec/variables/15/name, value: controlPlaneEndpoint}
- {op: remove, path: /spec/variables/15}
- {op: test, path: /spec/variables/2/schema/openAPIV3Schema/enum/3, value: None}
- {op: remove, path: /spec/variables/2/schema/openAPIV3Schema/enum/3}
- {op: test, path: /spec/variables/4/name, value: controlPlane}
- op: replace
  path: /spec/variables/4
  value:
    name: dataStore
    required: true
    schema:
      openAPIV3Schema: {description: The DataStore that holds the cluster's state., type: string, default: default}
- {op: remove, path: /spec/patches/3/definitions/0/selector/matchResources/controlPlane}
- {op: remove, path: /spec/patches/4/definitions/0/selector/matchResources/controlPlane}
- {op: remove, path: /spec/patches/5/definitions/0/selector/matchResources/controlPlane}
- {op: remove, path: /spec/patches/6/definitions/0/selector/matchResources/controlPlane}
- {op: remove, path: /spec/patches/7/definitions/0/selector/matchResources/controlPlane}
- {op: remove, path: /spec/patches/8/definitions/0/selector/matchResources/controlPlane}
- {op: remove, path: /spec/patches/9/definitions/0/selector/matchResources/controlPlane}
- {op: test, path: /spec/patches/2/name, value: controlPlaneEndpoint}
- {op: remove, path: /spec/patches/2}
- {op: test, path: /spec/patches/0/name, value: service}
- {op: remove, path: /spec/patches/0}
- {op: test, path: /spec/patches/0/name, value: controlPlane}
- op: replace
  path: /spec/patches/0/definitions
  value:
    - selector:
        apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
        kind: KamajiControlPlaneTemplate
        matchResources: {controlPlane: true}
      jsonPatches:
        - {op: add, path: /spec/template/spec/dataStoreName, valueFrom: {variable: dataStore}}
        - {op: add, path: /spec/template/spec/network/serviceType, valueFrom: {variable: serviceType}}
