# Generated from crates/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
  name: berthclustertemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: BerthClusterTemplate
    plural: berthclustertemplates
    singular: berthclustertemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.backend
      name: Backend
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The pattern from which a ClusterClass makes BerthClusters.
        properties:
          spec:
            description: A pattern for BerthClusters.
            properties:
              template:
                description: What each BerthCluster is made from. Fixed after creation.
                properties:
                  metadata:
                    description: Labels and annotations for the BerthCluster.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations to set.
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels to set.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: every key must be a label key, such as example.com/rack
                          rule: >-
                            self.all(key,
                            key.matches(r'^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                    type: object
                  spec:
                    description: The BerthCluster's spec.
                    properties:
                      backend:
                        default: KubeVirt
                        description: The virtualization API that runs the VMs. Fixed after creation.
                        enum:
                        - KubeVirt
                        - VMOperator
                        type: string
                      controlPlaneEndpoint:
                        description: >-
                          The address of the cluster's API server. When omitted, Berth writes its
                          Service's address here.
                        properties:
                          host:
                            description: A DNS name or an IP address.
                            maxLength: 512
                            minLength: 1
                            type: string
                          port:
                            default: 6443
                            description: The TCP port.
                            format: int32
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                        required:
                        - host
                        type: object
                      controlPlaneService:
                        description: >-
                          The Service in front of the control-plane VMs. If you give the endpoint
                          yourself, Berth creates a Service only when this field asks for one.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            description: Annotations for the Service, such as a load balancer's settings.
                            type: object
                          extraPorts:
                            description: >-
                              More TCP ports of the control-plane VMs to serve, beside the API server's. An
                              RKE2ControlPlane gets 9345 unasked.
                            items:
                              description: A port that the Service passes on to the same port of the control-plane VMs.
                              properties:
                                name:
                                  description: Its name in the Service.
                                  maxLength: 63
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                  type: string
                                port:
                                  description: Its number.
                                  format: int32
                                  maximum: 65535.0
                                  minimum: 1.0
                                  type: integer
                              required:
                              - name
                              - port
                              type: object
                            maxItems: 16
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                            x-kubernetes-validations:
                            - message: the name api is that of the API server's port; choose another
                              rule: self.all(one, one.name != 'api')
                            - message: a port is listed twice; remove one
                              rule: self.all(one, self.exists_one(other, other.port == one.port))
                          labels:
                            additionalProperties:
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                              type: string
                            description: Labels for the Service.
                            maxProperties: 64
                            type: object
                            x-kubernetes-validations:
                            - message: every key must be a label key, such as example.com/rack
                              rule: >-
                                self.all(key,
                                key.matches(r'^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                          type:
                            default: LoadBalancer
                            description: >-
                              With LoadBalancer the endpoint is the first ingress address; with ClusterIP or
                              NodePort it is the cluster IP. With None there is no Service, and Berth waits for
                              someone to write the endpoint here or on the Cluster, as the provider of a
                              hosted control plane does.
                            enum:
                            - LoadBalancer
                            - ClusterIP
                            - NodePort
                            - None
                            type: string
                        type: object
                      infrastructure:
                        description: >-
                          Another Kubernetes cluster to run the VMs in. When omitted, they run in the
                          management cluster, in the Cluster's namespace. Fixed after creation.
                        properties:
                          kubeconfigSecretName:
                            description: "A Secret in the Cluster's namespace, with a kubeconfig under the key `kubeconfig` or `value`. It must be self-contained: no exec plugin, auth provider or file path."
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          namespace:
                            description: >-
                              The namespace for the VMs. When omitted, it is the kubeconfig's namespace at
                              first use, else the Cluster's.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - kubeconfigSecretName
                        type: object
                      network:
                        description: What the VMs' network can do.
                        properties:
                          persistentAddresses:
                            default: false
                            description: >-
                              Set this only if the network plugin keeps a VM's address when the VM moves or
                              restarts. VMs created from then on may live-migrate and restart. With a plugin
                              that does not, a migration cuts the guest off.
                            type: boolean
                        type: object
                      vmOperator:
                        description: Settings that only VM Operator understands.
                        properties:
                          zoneChoice:
                            default: Berth
                            description: >-
                              Who chooses the zones of the cluster's first pools. With DRS they are submitted
                              as one batch, and Berth records the answer. Later pools, and those with disks or
                              zone rules, are Berth's choice either way.
                            enum:
                            - Berth
                            - DRS
                            type: string
                        type: object
                      zoneKey:
                        default: topology.kubernetes.io/zone
                        description: >-
                          The host label whose values are the zones. A rack label works too. Fixed after
                          creation.
                        maxLength: 317
                        pattern: >-
                          ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        type: string
                      zones:
                        description: >-
                          The zones that machines may use. When omitted, they are discovered from the
                          hosts' labels, or from a Supervisor's Zones.
                        items:
                          description: A zone that machines may use.
                          properties:
                            controlPlane:
                              default: true
                              description: Whether control-plane machines may run here.
                              type: boolean
                            infrastructure:
                              description: >-
                                The KubeVirt cluster that has this zone. When omitted, it is that of
                                `spec.infrastructure`. If no host there has the `zoneKey` label, the zone is all of its
                                hosts. Fixed for as long as the zone is listed.
                              properties:
                                kubeconfigSecretName:
                                  description: "A Secret in the Cluster's namespace, with a kubeconfig under the key `kubeconfig` or `value`. It must be self-contained: no exec plugin, auth provider or file path."
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                                namespace:
                                  description: >-
                                    The namespace for the VMs. When omitted, it is the kubeconfig's namespace at
                                    first use, else the Cluster's.
                                  maxLength: 63
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - kubeconfigSecretName
                              type: object
                            name:
                              description: A value of the `zoneKey` label.
                              maxLength: 63
                              minLength: 1
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                              type: string
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: >-
                              a zone's infrastructure is fixed; add a zone of another name, and roll the
                              machines there
                            rule: >-
                              has(self.infrastructure) == has(oldSelf.infrastructure) &&
                              (!has(self.infrastructure) || self.infrastructure == oldSelf.infrastructure)
                        maxItems: 100
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .vmOperator
                      message: "vmOperator needs backend: VMOperator"
                      rule: "!has(self.vmOperator) || self.backend == 'VMOperator'"
                    - fieldPath: .zoneKey
                      message: VM Operator knows no other zoneKey than topology.kubernetes.io/zone; remove it
                      rule: self.backend != 'VMOperator' || self.zoneKey == 'topology.kubernetes.io/zone'
                    - fieldPath: .controlPlaneService.type
                      message: on VM Operator the type must be LoadBalancer or None
                      rule: >-
                        self.backend != 'VMOperator' ||
                        self.?controlPlaneService.?type.orValue('LoadBalancer') in ['LoadBalancer', 'None']
                    - fieldPath: .zones
                      message: >-
                        only on KubeVirt can a zone have an infrastructure of its own; use
                        spec.infrastructure
                      rule: >-
                        self.backend == 'KubeVirt' || !has(self.zones) || self.zones.all(zone,
                        !has(zone.infrastructure))
                    - fieldPath: .zones
                      message: >-
                        DRS chooses among all zones of the namespace; remove zones or
                        vmOperator.zoneChoice
                      rule: >-
                        self.?vmOperator.?zoneChoice.orValue('') != 'DRS' || !has(self.zones) ||
                        size(self.zones) == 0
                required:
                - spec
                type: object
            required:
            - template
            type: object
        required:
        - spec
        title: BerthClusterTemplate
        type: object
    served: true
    storage: true
