# Generated from crates/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
  name: berthmachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: BerthMachine
    plural: berthmachines
    singular: berthmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels['cluster\.x-k8s\.io/cluster-name']
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.failureDomain
      name: Zone
      type: string
    - jsonPath: .status.host
      name: Host
      type: string
    - jsonPath: .spec.providerID
      name: Provider ID
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The VM of one Machine. Its spec is fixed after creation, apart from what Berth
          fills in.
        properties:
          spec:
            description: One VM's size, disks and placement.
            properties:
              architecture:
                description: A CPU architecture.
                enum:
                - amd64
                - arm64
                - s390x
                type: string
              cpus:
                description: >-
                  Virtual CPUs. Omit it when an instancetype, the passthrough or a class gives
                  them.
                format: int32
                maximum: 1024.0
                minimum: 1.0
                type: integer
              disks:
                description: More disks. The guest sees each one's name as its serial number.
                items:
                  description: "An extra disk: a new one, or a claim that exists."
                  properties:
                    accessModes:
                      description: >-
                        When omitted, the storage profile decides. A VM can migrate only if all its
                        disks are ReadWriteMany.
                      items:
                        description: How many may use a volume at once.
                        enum:
                        - ReadWriteOnce
                        - ReadWriteOncePod
                        - ReadWriteMany
                        type: string
                      maxItems: 3
                      type: array
                    claimName:
                      description: >-
                        A PersistentVolumeClaim in the VM's namespace. Berth never deletes it. All
                        replicas share it, so unless it is ReadWriteMany a second machine waits.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    hotplug:
                      description: Attach it as a hotplugged disk, which can be removed while the VM runs.
                      type: boolean
                    name:
                      description: Unique within the machine.
                      maxLength: 36
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    size:
                      description: The size of a new, empty disk that is made and deleted with the machine.
                      maxLength: 32
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a size of at least 1Mi, written like 8Gi or 512Mi
                        rule: >-
                          string(self).matches(r'^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$') && quantity(string(self)).compareTo(quantity('1Mi')) >= 0
                    storageClassName:
                      description: The storage class. When omitted, the infrastructure cluster's default.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    volumeMode:
                      description: How a volume is presented.
                      enum:
                      - Filesystem
                      - Block
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set either size, for a new disk, or claimName, for an existing one
                    rule: has(self.size) != has(self.claimName)
                  - message: >-
                      storageClassName, accessModes and volumeMode apply only to a new disk; remove
                      them or claimName
                    rule: >-
                      has(self.size) || !(has(self.storageClassName) || has(self.accessModes) ||
                      has(self.volumeMode))
                  - fieldPath: .name
                    message: the names root and cloudinit are Berth's own; choose another
                    rule: "!(self.name in ['root', 'cloudinit'])"
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              image:
                description: >-
                  A container disk image to boot. With `rootDisk`, an http or https URL of a disk
                  image works too. Omit it with `rootDisk.cloneFrom`, or when the passthrough
                  gives the boot volume. On VM Operator, the name of a VirtualMachineImage.
                maxLength: 2048
                minLength: 1
                pattern: ^\S+$
                type: string
              kubevirt:
                description: Anything else that KubeVirt offers.
                properties:
                  virtualMachineTemplate:
                    description: >-
                      The `metadata` and `spec` of a KubeVirt VirtualMachine, into which Berth merges
                      its own. Its affinity is ANDed with Berth's and its networks, which go in place
                      of `networks`, are left alone. Each of its dataVolumeTemplates is prefixed with
                      the VM's name.
                    properties:
                      metadata:
                        properties:
                          generateName:
                            maxLength: 253
                            type: string
                          name:
                            maxLength: 253
                            type: string
                          namespace:
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: remove the name; use naming.template instead
                          rule: "!has(self.name) && !has(self.generateName)"
                        - message: remove the namespace; use the BerthCluster's spec.infrastructure instead
                          rule: "!has(self.__namespace__)"
                      spec:
                        properties:
                          instancetype:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          template:
                            properties:
                              spec:
                                properties:
                                  architecture:
                                    enum:
                                    - amd64
                                    - arm64
                                    - s390x
                                    type: string
                                  domain:
                                    properties:
                                      cpu:
                                        properties:
                                          cores:
                                            maximum: 4096.0
                                            minimum: 0.0
                                            type: integer
                                          sockets:
                                            maximum: 4096.0
                                            minimum: 0.0
                                            type: integer
                                          threads:
                                            maximum: 4096.0
                                            minimum: 0.0
                                            type: integer
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      memory:
                                        properties:
                                          guest:
                                            x-kubernetes-int-or-string: true
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      resources:
                                        properties:
                                          limits:
                                            properties:
                                              cpu:
                                                x-kubernetes-int-or-string: true
                                              memory:
                                                x-kubernetes-int-or-string: true
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          requests:
                                            properties:
                                              cpu:
                                                x-kubernetes-int-or-string: true
                                              memory:
                                                x-kubernetes-int-or-string: true
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  volumes:
                                    items:
                                      properties:
                                        cloudInitConfigDrive:
                                          properties:
                                            secretRef:
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            userData:
                                              type: string
                                            userDataBase64:
                                              type: string
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-validations:
                                          - message: >-
                                              Berth supplies the user data from the Machine's bootstrap Secret; keep only the
                                              network data here
                                            rule: "!has(self.secretRef) && !has(self.userData) && !has(self.userDataBase64)"
                                        cloudInitNoCloud:
                                          properties:
                                            secretRef:
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            userData:
                                              type: string
                                            userDataBase64:
                                              type: string
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-validations:
                                          - message: >-
                                              Berth supplies the user data from the Machine's bootstrap Secret; keep only the
                                              network data here
                                            rule: "!has(self.secretRef) && !has(self.userData) && !has(self.userDataBase64)"
                                        containerDisk:
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        name:
                                          maxLength: 253
                                          type: string
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    maxItems: 256
                                    type: array
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                type: object
              memory:
                description: >-
                  The guest's memory, such as `8Gi`. Omit it when an instancetype, the
                  passthrough or a class gives it.
                maxLength: 32
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a size of at least 1Mi, written like 8Gi or 512Mi
                  rule: >-
                    string(self).matches(r'^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$') && quantity(string(self)).compareTo(quantity('1Mi')) >= 0
              naming:
                description: How the VM is named. By default it takes the Machine's name.
                properties:
                  template:
                    description: >-
                      A Go template over `.machine.name`, `.cluster.name` and `.cluster.namespace`,
                      with the functions `trunc` and `trimSuffix`. A result with dots or over 63
                      characters is made valid and given a hash.
                    maxLength: 512
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        may hold lower-case letters, digits, dashes, and {{ }} with .machine.name,
                        .cluster.name, .cluster.namespace, trunc and trimSuffix
                      rule: >-
                        self.matches(r'^([a-z0-9.-]|[{][{]-?([
                        ()|]|[.]machine[.]name|[.]cluster[.]name|[.]cluster[.]namespace|trunc|trimSuffix|-?[0-9]|"[a-z0-9.-]*")+-?[}][}])+$')
                required:
                - template
                type: object
              networks:
                description: >-
                  The VM's interfaces, each a bridge unless the passthrough has an interface of
                  that name. The first with a gateway or DHCP gives the default route. When omitted,
                  the pod network, as a bridge named `default`.
                items:
                  description: One interface of a VM.
                  properties:
                    addressesFromPools:
                      description: >-
                        The interface gets a static address from each entry that applies. When omitted,
                        it uses DHCP. Only a `multus` network can have these.
                      items:
                        description: A pool of a Cluster API IPAM provider, in the Cluster's namespace or in none.
                        properties:
                          apiGroup:
                            description: Such as `ipam.cluster.x-k8s.io`.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          kind:
                            description: Such as `InClusterIPPool`.
                            maxLength: 63
                            pattern: ^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$
                            type: string
                          name:
                            description: The pool's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          zone:
                            description: >-
                              The entry applies only to machines in this zone. If all entries of a network
                              have one, machines go to no other.
                            maxLength: 63
                            minLength: 1
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                        required:
                        - apiGroup
                        - kind
                        - name
                        type: object
                      maxItems: 100
                      type: array
                    interfaceName:
                      description: >-
                        What the guest calls the pod network's interface, which has no MAC address that
                        is known ahead. When omitted, `enp1s0` for the first network, `enp2s0` for the
                        second, and so on. Give `eth0` if the image has such names.
                      pattern: ^[a-z][a-z0-9]{0,14}$
                      type: string
                    mtu:
                      description: >-
                        The largest packet that the guest sends here, in bytes. When omitted, the
                        network's own.
                      format: int32
                      maximum: 65520.0
                      minimum: 576.0
                      type: integer
                    multus:
                      description: >-
                        A NetworkAttachmentDefinition, as `name` or `namespace/name`. When omitted, the
                        pod network.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    name:
                      description: >-
                        Unique within the machine. The KubeVirt cloud provider reads the address of the
                        one named `default`.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    nameservers:
                      description: IP addresses of name servers for the guest.
                      items:
                        maxLength: 45
                        pattern: ^([0-9.]+|[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)$
                        type: string
                      maxItems: 8
                      type: array
                    routes:
                      description: Other networks that the guest reaches through this one.
                      items:
                        description: A static route of a guest.
                        properties:
                          to:
                            description: The destination, such as `198.51.100.0/24`.
                            maxLength: 49
                            pattern: ^[0-9A-Fa-f:.]+/[0-9]{1,3}$
                            type: string
                          via:
                            description: The gateway's IP address, of the same family.
                            maxLength: 45
                            pattern: ^([0-9.]+|[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)$
                            type: string
                        required:
                        - to
                        - via
                        type: object
                      maxItems: 64
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: only one can be the pod network; set multus on the others
                  rule: size(self.filter(network, !has(network.multus))) <= 1
              placement:
                description: Where the VM may run.
                properties:
                  apartFrom:
                    description: >-
                      Other pools of the cluster with which this one never shares a zone. It binds
                      them too.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 32
                    type: array
                  maxPerHost:
                    description: >-
                      A hard limit on the pool's machines on one host; outgoing machines of a rollout
                      do not count. When omitted, workers are spread evenly, best effort, and a
                      control plane gets 1 wherever there are enough hosts.
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                  nodeAffinity:
                    description: Required and preferred hosts, as in a Pod.
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: >-
                          Hosts to favour. They count in the choice of a zone too, after keeping the
                          cluster's pools in different ones.
                        items:
                          description: Hosts to favour.
                          properties:
                            preference:
                              description: Which hosts.
                              properties:
                                matchExpressions:
                                  description: Requirements on the host's labels.
                                  items:
                                    description: A requirement on one label.
                                    properties:
                                      key:
                                        description: The label.
                                        maxLength: 317
                                        pattern: >-
                                          ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                        type: string
                                      operator:
                                        description: How it is compared.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        - Gt
                                        - Lt
                                        type: string
                                      values:
                                        description: What it is compared with.
                                        items:
                                          maxLength: 63
                                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                          type: string
                                        maxItems: 5000
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                    x-kubernetes-validations:
                                    - fieldPath: .values
                                      message: Exists and DoesNotExist take no values, and the other operators need some
                                      rule: >-
                                        (self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) ||
                                        size(self.values) == 0)
                                    - fieldPath: .values
                                      message: Gt and Lt take exactly one value
                                      rule: "!(self.operator in ['Gt', 'Lt']) || !has(self.values) || size(self.values) < 2"
                                  maxItems: 32
                                  type: array
                                matchFields:
                                  description: Requirements on the host's name.
                                  items:
                                    description: A requirement on a host's name.
                                    properties:
                                      key:
                                        description: The field.
                                        enum:
                                        - metadata.name
                                        type: string
                                      operator:
                                        description: How it is compared.
                                        enum:
                                        - In
                                        - NotIn
                                        type: string
                                      values:
                                        description: Exactly one name.
                                        items:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                        maxItems: 1
                                        minItems: 1
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    - values
                                    type: object
                                  maxItems: 32
                                  type: array
                              type: object
                            weight:
                              description: How much, from 1 to 100.
                              format: int32
                              maximum: 100.0
                              minimum: 1.0
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        maxItems: 32
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: Hosts that the VM must keep to. Berth adds its fences to every term.
                        properties:
                          nodeSelectorTerms:
                            description: A host must match one of these.
                            items:
                              description: Requirements that must all hold. An empty term matches no host.
                              properties:
                                matchExpressions:
                                  description: Requirements on the host's labels.
                                  items:
                                    description: A requirement on one label.
                                    properties:
                                      key:
                                        description: The label.
                                        maxLength: 317
                                        pattern: >-
                                          ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                        type: string
                                      operator:
                                        description: How it is compared.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        - Gt
                                        - Lt
                                        type: string
                                      values:
                                        description: What it is compared with.
                                        items:
                                          maxLength: 63
                                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                          type: string
                                        maxItems: 5000
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                    x-kubernetes-validations:
                                    - fieldPath: .values
                                      message: Exists and DoesNotExist take no values, and the other operators need some
                                      rule: >-
                                        (self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) ||
                                        size(self.values) == 0)
                                    - fieldPath: .values
                                      message: Gt and Lt take exactly one value
                                      rule: "!(self.operator in ['Gt', 'Lt']) || !has(self.values) || size(self.values) < 2"
                                  maxItems: 32
                                  type: array
                                matchFields:
                                  description: Requirements on the host's name.
                                  items:
                                    description: A requirement on a host's name.
                                    properties:
                                      key:
                                        description: The field.
                                        enum:
                                        - metadata.name
                                        type: string
                                      operator:
                                        description: How it is compared.
                                        enum:
                                        - In
                                        - NotIn
                                        type: string
                                      values:
                                        description: Exactly one name.
                                        items:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                        maxItems: 1
                                        minItems: 1
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    - values
                                    type: object
                                  maxItems: 32
                                  type: array
                              type: object
                            maxItems: 128
                            minItems: 1
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  nodeSelector:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that the host must have, as in a Pod.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: every key must be a label key, such as example.com/rack
                      rule: >-
                        self.all(key,
                        key.matches(r'^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  sameZoneAs:
                    description: >-
                      Other pools of the cluster whose zone this one must share. Under a
                      ClusterClass, use the names in the topology.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 32
                    type: array
                  tolerations:
                    description: Host taints that the VM accepts, as in a Pod.
                    items:
                      description: A taint that a VM accepts.
                      properties:
                        effect:
                          description: The taint's effect. When omitted, every effect.
                          enum:
                          - ""
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: The taint's key. When omitted, every key.
                          maxLength: 317
                          pattern: >-
                            ^$|^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: Equal, the default, or Exists.
                          enum:
                          - ""
                          - Equal
                          - Exists
                          type: string
                        tolerationSeconds:
                          description: How long the VM stays on a host that gains a NoExecute taint.
                          format: int64
                          maximum: 2147483647.0
                          minimum: 0.0
                          type: integer
                        value:
                          description: The taint's value, for Equal.
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .key
                        message: give a key, or use the operator Exists to accept every taint
                        rule: self.?operator.orValue('') == 'Exists' || self.?key.orValue('') != ''
                      - fieldPath: .value
                        message: the operator Exists takes no value
                        rule: self.?operator.orValue('') != 'Exists' || self.?value.orValue('') == ''
                      - fieldPath: .effect
                        message: tolerationSeconds needs the effect NoExecute
                        rule: "!has(self.tolerationSeconds) || self.?effect.orValue('') == 'NoExecute'"
                    maxItems: 64
                    type: array
                  topologySpreadConstraints:
                    description: >-
                      As in a Pod, but the selector may be omitted to mean this pool. Any entry
                      replaces the default host spread.
                    items:
                      description: A limit on how unevenly VMs are spread.
                      properties:
                        labelSelector:
                          description: The Pods to count. When omitted, this pool's VMs of the same revision.
                          properties:
                            matchExpressions:
                              description: Requirements that they must meet.
                              items:
                                description: A requirement on one label.
                                properties:
                                  key:
                                    description: The label.
                                    maxLength: 317
                                    pattern: >-
                                      ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: How it is compared.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    - Gt
                                    - Lt
                                    type: string
                                  values:
                                    description: What it is compared with.
                                    items:
                                      maxLength: 63
                                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                      type: string
                                    maxItems: 5000
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - fieldPath: .values
                                  message: Exists and DoesNotExist take no values, and the other operators need some
                                  rule: >-
                                    (self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) ||
                                    size(self.values) == 0)
                                - fieldPath: .values
                                  message: Gt and Lt take exactly one value
                                  rule: "!(self.operator in ['Gt', 'Lt']) || !has(self.values) || size(self.values) < 2"
                              maxItems: 32
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that they must have.
                              maxProperties: 64
                              type: object
                          type: object
                        matchLabelKeys:
                          description: Count only Pods that share the VM's values of these labels.
                          items:
                            maxLength: 317
                            pattern: >-
                              ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                            type: string
                          maxItems: 16
                          type: array
                        maxSkew:
                          description: How many more VMs a domain may have than the emptiest.
                          format: int32
                          maximum: 2147483647.0
                          minimum: 1.0
                          type: integer
                        minDomains:
                          description: With fewer domains than this, each holds at most maxSkew VMs.
                          format: int32
                          maximum: 2147483647.0
                          minimum: 1.0
                          type: integer
                        nodeAffinityPolicy:
                          description: Whether a filter applies when domains are counted.
                          enum:
                          - Honor
                          - Ignore
                          type: string
                        nodeTaintsPolicy:
                          description: Whether a filter applies when domains are counted.
                          enum:
                          - Honor
                          - Ignore
                          type: string
                        topologyKey:
                          description: The host label whose values are the domains.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        whenUnsatisfiable:
                          description: Whether the constraint is a rule or a preference.
                          enum:
                          - DoNotSchedule
                          - ScheduleAnyway
                          type: string
                      required:
                      - maxSkew
                      - topologyKey
                      - whenUnsatisfiable
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .minDomains
                        message: "minDomains needs whenUnsatisfiable: DoNotSchedule"
                        rule: "!has(self.minDomains) || self.whenUnsatisfiable == 'DoNotSchedule'"
                      - fieldPath: .labelSelector
                        message: Gt and Lt apply to hosts only
                        rule: "!has(self.labelSelector) || !has(self.labelSelector.matchExpressions) || !self.labelSelector.matchExpressions.exists(e, e.operator in ['Gt', 'Lt'])"
                    maxItems: 16
                    type: array
                    x-kubernetes-list-map-keys:
                    - topologyKey
                    - whenUnsatisfiable
                    x-kubernetes-list-type: map
                  zonePolicy:
                    description: How a pool uses zones.
                    enum:
                    - SingleZone
                    - Spread
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .sameZoneAs
                  message: a Spread pool has no single zone to share; remove sameZoneAs or use SingleZone
                  rule: "!has(self.sameZoneAs) || size(self.sameZoneAs) == 0 || self.?zonePolicy.orValue('') != 'Spread'"
                - fieldPath: .apartFrom
                  message: a pool is named in both sameZoneAs and apartFrom; remove one
                  rule: "!has(self.sameZoneAs) || !has(self.apartFrom) || !self.sameZoneAs.exists(pool, pool in self.apartFrom)"
                - fieldPath: .maxPerHost
                  message: >-
                    maxPerHost is itself a DoNotSchedule constraint on kubernetes.io/hostname;
                    remove one of the two
                  rule: "!has(self.maxPerHost) || !has(self.topologySpreadConstraints) || !self.topologySpreadConstraints.exists(c, c.topologyKey == 'kubernetes.io/hostname' && c.whenUnsatisfiable == 'DoNotSchedule')"
              providerID:
                description: Set by Berth once the VM has run. It matches the guest Node's providerID.
                maxLength: 512
                minLength: 1
                type: string
              rootDisk:
                description: >-
                  A persistent root disk, filled from `image` or cloned, and deleted with the
                  machine. When omitted, the VM runs from an ephemeral container disk. On VM Operator
                  it only sizes the boot disk, which always persists.
                properties:
                  accessModes:
                    description: >-
                      When omitted, the storage profile decides. A VM can migrate only if all its
                      disks are ReadWriteMany.
                    items:
                      description: How many may use a volume at once.
                      enum:
                      - ReadWriteOnce
                      - ReadWriteOncePod
                      - ReadWriteMany
                      type: string
                    maxItems: 3
                    type: array
                  cloneFrom:
                    description: A golden image that CDI copies, in place of `image`.
                    properties:
                      kind:
                        description: What it is.
                        enum:
                        - DataSource
                        - PersistentVolumeClaim
                        type: string
                      name:
                        description: Its name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      namespace:
                        description: >-
                          When omitted, the VM's. In any other, the ServiceAccount `default` of the VM's
                          namespace needs the right to create `datavolumes/source`.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - kind
                    - name
                    type: object
                  size:
                    description: Its size, such as `40Gi`. A clone without one has its source's.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size of at least 1Mi, written like 8Gi or 512Mi
                      rule: >-
                        string(self).matches(r'^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$') && quantity(string(self)).compareTo(quantity('1Mi')) >= 0
                  storageClassName:
                    description: The storage class. When omitted, the infrastructure cluster's default.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  volumeMode:
                    description: How a volume is presented.
                    enum:
                    - Filesystem
                    - Block
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .size
                  message: set size; only a clone can take its source's
                  rule: has(self.size) || has(self.cloneFrom)
              vmOperator:
                description: The class, storage and networks of a VM on VM Operator, which requires it.
                properties:
                  className:
                    description: The VirtualMachineClass, which gives the CPUs, memory and GPUs.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  minHardwareVersion:
                    description: The oldest virtual hardware version that will do.
                    format: int32
                    maximum: 1000.0
                    minimum: 13.0
                    type: integer
                  networks:
                    description: >-
                      A network for each of the guest's interfaces, from eth0 on. When omitted, the
                      namespace's default.
                    items:
                      description: A network in the VM's namespace.
                      properties:
                        apiVersion:
                          description: The API group and version of that kind.
                          maxLength: 317
                          minLength: 1
                          type: string
                        kind:
                          description: >-
                            Network, VirtualNetwork, Subnet or SubnetSet. When omitted, the Supervisor's
                            usual one.
                          maxLength: 63
                          minLength: 1
                          type: string
                        name:
                          description: Its name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 10
                    type: array
                  storageClass:
                    description: The storage class of the boot disk, and of new disks that name none.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - className
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .cpus
              message: set cpus, or give an instancetype or CPUs under kubevirt
              rule: >-
                has(self.cpus) || has(self.vmOperator) ||
                self.?kubevirt.?virtualMachineTemplate.?spec.?instancetype.hasValue() ||
                self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?cpu.?cores.hasValue() ||
                self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?cpu.?sockets.hasValue() ||
                self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?cpu.?threads.hasValue() ||
                self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?resources.?requests.?cpu.hasValue() || self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?resources.?limits.?cpu.hasValue()
            - fieldPath: .cpus
              message: cpus is also given under kubevirt, by an instancetype or domain.cpu; remove one
              rule: "!has(self.cpus) || !(self.?kubevirt.?virtualMachineTemplate.?spec.?instancetype.hasValue() || self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?cpu.?cores.hasValue() || self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?cpu.?sockets.hasValue() || self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?cpu.?threads.hasValue())"
            - fieldPath: .memory
              message: set memory, or give an instancetype or memory under kubevirt
              rule: >-
                has(self.memory) || has(self.vmOperator) ||
                self.?kubevirt.?virtualMachineTemplate.?spec.?instancetype.hasValue() ||
                self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?memory.?guest.hasValue() ||
                self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?resources.?requests.?memory.hasValue() || self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?resources.?limits.?memory.hasValue()
            - fieldPath: .memory
              message: >-
                memory is also given under kubevirt, by an instancetype or domain.memory.guest;
                remove one
              rule: "!has(self.memory) || !(self.?kubevirt.?virtualMachineTemplate.?spec.?instancetype.hasValue() || self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?domain.?memory.?guest.hasValue())"
            - fieldPath: .image
              message: set image or rootDisk.cloneFrom, or give a boot volume under kubevirt
              rule: >-
                has(self.image) || self.?rootDisk.?cloneFrom.hasValue() ||
                (self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?volumes.hasValue() &&
                self.kubevirt.virtualMachineTemplate.spec.template.spec.volumes.exists(v,
                !has(v.cloudInitNoCloud) && !has(v.cloudInitConfigDrive)))
            - fieldPath: .image
              message: >-
                image is also given under kubevirt, by a containerDisk or a volume named root;
                remove one
              rule: "!(has(self.image) || self.?rootDisk.?cloneFrom.hasValue()) || !(self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?volumes.hasValue() && self.kubevirt.virtualMachineTemplate.spec.template.spec.volumes.exists(v, has(v.containerDisk) || v.?name.orValue('') == 'root'))"
            - fieldPath: .architecture
              message: architecture differs from the one under kubevirt; remove one
              rule: "!has(self.architecture) || self.?kubevirt.?virtualMachineTemplate.?spec.?template.?spec.?architecture.orValue(self.architecture) == self.architecture"
            - fieldPath: .cpus
              message: cpus cannot be used with vmOperator; remove it, since the class gives the CPUs
              rule: "!has(self.vmOperator) || !self.?cpus.hasValue()"
            - fieldPath: .memory
              message: >-
                memory cannot be used with vmOperator; remove it, since the class gives the
                memory
              rule: "!has(self.vmOperator) || !self.?memory.hasValue()"
            - fieldPath: .kubevirt
              message: kubevirt cannot be used with vmOperator; keep the one of the cluster's backend
              rule: "!has(self.vmOperator) || !self.?kubevirt.hasValue()"
            - fieldPath: .placement.maxPerHost
              message: >-
                placement.maxPerHost cannot be used with vmOperator; remove it, since vSphere
                alone chooses hosts
              rule: "!has(self.vmOperator) || !self.?placement.?maxPerHost.hasValue()"
            - fieldPath: .placement.nodeSelector
              message: >-
                placement.nodeSelector cannot be used with vmOperator; remove it, since vSphere
                alone chooses hosts
              rule: "!has(self.vmOperator) || !self.?placement.?nodeSelector.hasValue()"
            - fieldPath: .placement.nodeAffinity
              message: >-
                placement.nodeAffinity cannot be used with vmOperator; remove it, since vSphere
                alone chooses hosts
              rule: "!has(self.vmOperator) || !self.?placement.?nodeAffinity.hasValue()"
            - fieldPath: .placement.tolerations
              message: >-
                placement.tolerations cannot be used with vmOperator; remove it, since vSphere
                alone chooses hosts
              rule: "!has(self.vmOperator) || !self.?placement.?tolerations.hasValue()"
            - fieldPath: .placement.topologySpreadConstraints
              message: >-
                placement.topologySpreadConstraints cannot be used with vmOperator; remove it,
                since vSphere alone chooses hosts
              rule: "!has(self.vmOperator) || !self.?placement.?topologySpreadConstraints.hasValue()"
            - fieldPath: .networks
              message: networks cannot be used with vmOperator; use vmOperator.networks
              rule: "!has(self.vmOperator) || !self.?networks.hasValue()"
            - fieldPath: .rootDisk.cloneFrom
              message: >-
                rootDisk.cloneFrom cannot be used with vmOperator; name a VirtualMachineImage
                in image
              rule: "!has(self.vmOperator) || !self.?rootDisk.?cloneFrom.hasValue()"
            - fieldPath: .image
              message: rootDisk is filled from image; set image too, or rootDisk.cloneFrom
              rule: "!has(self.rootDisk) || has(self.image) || has(self.rootDisk.cloneFrom)"
            - fieldPath: .image
              message: image and rootDisk.cloneFrom both fill the root disk; remove one
              rule: "!has(self.image) || !self.?rootDisk.?cloneFrom.hasValue()"
          status:
            description: What Berth has observed.
            properties:
              addresses:
                description: The VM's hostname and IP addresses.
                items:
                  description: One address of a VM.
                  properties:
                    address:
                      description: The name or address.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: Hostname or InternalIP.
                      type: string
                  required:
                  - address
                  - type
                  type: object
                maxItems: 256
                type: array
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
              failureDomain:
                description: The zone that the VM is in.
                maxLength: 256
                minLength: 1
                type: string
              host:
                description: The host that the VM is on.
                type: string
              initialization:
                description: Provisioned once the VM has run.
                properties:
                  provisioned:
                    description: >-
                      True once provisioning has finished. It never goes back; the Ready condition
                      tells the present state.
                    type: boolean
                type: object
            type: object
        required:
        - spec
        title: BerthMachine
        type: object
        x-kubernetes-validations:
        - message: spec.architecture is fixed once set
          rule: "!has(oldSelf.spec.architecture) || (has(self.spec.architecture) && self.spec.architecture == oldSelf.spec.architecture)"
        - message: spec.providerID is fixed once set
          rule: "!has(oldSelf.spec.providerID) || (has(self.spec.providerID) && self.spec.providerID == oldSelf.spec.providerID)"
    served: true
    storage: true
    subresources:
      status: {}
