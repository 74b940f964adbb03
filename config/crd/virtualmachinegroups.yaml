# Generated from crates/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
  name: virtualmachinegroups.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: VirtualMachineGroup
    plural: virtualmachinegroups
    singular: virtualmachinegroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=='Spread')].status
      name: Spread
      type: string
    - jsonPath: .status.conditions[?(@.type=='RolloutPossible')].status
      name: Rollout
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The zone of each pool of one Cluster. Berth creates it, with the Cluster's name.
        properties:
          spec:
            description: Berth's decisions for one Cluster.
            properties:
              pools:
                description: One decision for each pool. An edit steers new machines and moves none.
                items:
                  description: What has been decided for one pool.
                  properties:
                    architecture:
                      description: A CPU architecture.
                      enum:
                      - amd64
                      - arm64
                      - s390x
                      type: string
                    cpuModel:
                      description: >-
                        The CPU model of new machines whose template names none. It is set where the
                        pool's hosts differ, to the newest that they share, so that every VM can migrate to
                        any of them.
                      maxLength: 63
                      minLength: 1
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    inUse:
                      description: >-
                        Machines have run in that zone, so the guests' volumes may depend on it. The
                        pool then keeps it even while it has no VM, until it is scaled to zero or the zone
                        is gone.
                      type: boolean
                    kind:
                      description: What makes the pool.
                      enum:
                      - ControlPlane
                      - MachineDeployment
                      - MachineSet
                      - Machine
                      type: string
                    name:
                      description: The name of that object.
                      maxLength: 253
                      minLength: 1
                      type: string
                    refusedAt:
                      description: When the wait for those zones began.
                      format: date-time
                      type: string
                    refusedZones:
                      description: >-
                        Zones in which the platform has refused the pool's first VMs. They are tried
                        again once the pool runs whole, or has waited for `--zone-retry-interval`, or you
                        remove them.
                      items:
                        maxLength: 63
                        minLength: 1
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                        type: string
                      maxItems: 100
                      type: array
                    successors:
                      description: >-
                        The room that is kept for the machines that will replace those which a drain
                        takes away.
                      items:
                        description: >-
                          Room for a machine that does not exist yet. It is kept here, since the machine
                          that it replaces goes first.
                        properties:
                          host:
                            description: The Node that has the room.
                            type: string
                          machine:
                            description: The Machine that is replaced.
                            type: string
                          site:
                            description: The site of that Node, unless it is that of `spec.infrastructure`.
                            type: string
                          until:
                            description: When the room is given up, once that Machine is gone.
                            format: date-time
                            type: string
                        required:
                        - host
                        - machine
                        type: object
                      type: array
                    zone:
                      description: The zone for new machines. A Spread pool and a control plane have none.
                      maxLength: 63
                      minLength: 1
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 5000
                type: array
                x-kubernetes-list-map-keys:
                - kind
                - name
                x-kubernetes-list-type: map
            type: object
          status:
            description: What Berth has observed.
            properties:
              conditions:
                description: Each condition and reason is explained in docs/conditions.md.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, with names and numbers.
                      type: string
                    observedGeneration:
                      description: The generation that it describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, as a fixed word.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              pools:
                description: Where each pool's machines are.
                items:
                  description: Where one pool's machines are.
                  properties:
                    kind:
                      description: What makes the pool.
                      enum:
                      - ControlPlane
                      - MachineDeployment
                      - MachineSet
                      - Machine
                      type: string
                    message:
                      default: ""
                      description: The reason in words, with names and numbers.
                      type: string
                    more:
                      description: >-
                        How many more of its machines would start, if no other pool grew. Absent where
                        hosts cannot be read.
                      format: int32
                      maximum: 2147483647.0
                      minimum: 0.0
                      type: integer
                    name:
                      description: The name of that object.
                      type: string
                    reason:
                      description: Placed, or why some machines have no place.
                      type: string
                    replicas:
                      description: Machines wanted.
                      format: int32
                      maximum: 2147483647.0
                      minimum: 0.0
                      type: integer
                    running:
                      description: Machines whose VM is running.
                      format: int32
                      maximum: 2147483647.0
                      minimum: 0.0
                      type: integer
                    zone:
                      description: >-
                        The zone that Berth last took its new machines to have. Each change of it is an
                        event.
                      type: string
                    zones:
                      description: Machines that have a place, by zone.
                      items:
                        description: A pool's machines in one zone.
                        properties:
                          machines:
                            description: How many.
                            format: int32
                            maximum: 2147483647.0
                            minimum: 0.0
                            type: integer
                          name:
                            description: The zone; empty for hosts with no zone label.
                            type: string
                        required:
                        - machines
                        - name
                        type: object
                      type: array
                  required:
                  - kind
                  - name
                  - reason
                  - replicas
                  - running
                  type: object
                type: array
            type: object
        required:
        - spec
        title: VirtualMachineGroup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
