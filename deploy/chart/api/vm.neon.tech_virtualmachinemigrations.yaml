---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: virtualmachinemigrations.vm.neon.tech
spec:
  group: vm.neon.tech
  names:
    kind: VirtualMachineMigration
    listKind: VirtualMachineMigrationList
    plural: virtualmachinemigrations
    singular: neonvmm
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.vmName
      name: VM
      type: string
    - jsonPath: .status.phase
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=="Complete")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.labels.vm\.neon\.tech/migration-cause
      name: Cause
      priority: 1
      type: string
    - jsonPath: .status.sourceNode
      name: From
      type: string
    - jsonPath: .status.targetNode
      name: To
      type: string
    - jsonPath: .status.info.downtimeMs
      name: Pause(ms)
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: VirtualMachineMigration is one attempt to live-migrate a VM to
          a new runner pod.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec names the VM, and constrains the target. Fixed after
              creation.
            properties:
              allowPostCopy:
                description: |-
                  AllowPostCopy lets a guest that dirties memory too fast run on the target before all
                  its memory is there. A failure of either side then loses the VM. Default: false.
                type: boolean
              autoConverge:
                description: 'AutoConverge slows a guest that dirties memory faster
                  than it is copied. Default: true.'
                type: boolean
              completionTimeout:
                description: |-
                  CompletionTimeout is the number of seconds, from the migration's creation, after which it is
                  cancelled and the VM stays on its source. Default: 3600.
                format: int32
                type: integer
              incremental:
                description: 'Incremental copies only what the guest has written to
                  its root disk. Default: true.'
                type: boolean
              maxBandwidth:
                anyOf:
                - type: integer
                - type: string
                description: 'MaxBandwidth limits the total bytes per second. Disks
                  are copied one at a time, and then memory. Default: 1Gi.'
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              nodeAffinity:
                description: NodeAffinity limits the target node, in addition to the
                  VM's own affinity.
                properties:
                  preferredDuringSchedulingIgnoredDuringExecution:
                    description: |-
                      The scheduler will prefer to schedule pods to nodes that satisfy
                      the affinity expressions specified by this field, but it may choose
                      a node that violates one or more of the expressions. The node that is
                      most preferred is the one with the greatest sum of weights, i.e.
                      for each node that meets all of the scheduling requirements (resource
                      request, requiredDuringScheduling affinity expressions, etc.),
                      compute a sum by iterating through the elements of this field and adding
                      "weight" to the sum if the node matches the corresponding matchExpressions; the
                      node(s) with the highest sum are the most preferred.
                    items:
                      description: |-
                        An empty preferred scheduling term matches all objects with implicit weight 0
                        (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is also a no-op).
                      properties:
                        preference:
                          description: A node selector term, associated with the corresponding
                            weight.
                          properties:
                            matchExpressions:
                              description: A list of node selector requirements by
                                node's labels.
                              items:
                                description: |-
                                  A node selector requirement is a selector that contains values, a key, and an operator
                                  that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies
                                      to.
                                    type: string
                                  operator:
                                    description: |-
                                      Represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: |-
                                      An array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. If the operator is Gt or Lt, the values
                                      array must have a single element, which will be interpreted as an integer.
                                      This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchFields:
                              description: A list of node selector requirements by
                                node's fields.
                              items:
                                description: |-
                                  A node selector requirement is a selector that contains values, a key, and an operator
                                  that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies
                                      to.
                                    type: string
                                  operator:
                                    description: |-
                                      Represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: |-
                                      An array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. If the operator is Gt or Lt, the values
                                      array must have a single element, which will be interpreted as an integer.
                                      This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                          type: object
                          x-kubernetes-map-type: atomic
                        weight:
                          description: Weight associated with matching the corresponding
                            nodeSelectorTerm, in the range 1-100.
                          format: int32
                          type: integer
                      required:
                      - preference
                      - weight
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  requiredDuringSchedulingIgnoredDuringExecution:
                    description: |-
                      If the affinity requirements specified by this field are not met at
                      scheduling time, the pod will not be scheduled onto the node.
                      If the affinity requirements specified by this field cease to be met
                      at some point during pod execution (e.g. due to an update), the system
                      may or may not try to eventually evict the pod from its node.
                    properties:
                      nodeSelectorTerms:
                        description: Required. A list of node selector terms. The
                          terms are ORed.
                        items:
                          description: |-
                            A null or empty node selector term matches no objects. The requirements of
                            them are ANDed.
                            The TopologySelectorTerm type implements a subset of the NodeSelectorTerm.
                          properties:
                            matchExpressions:
                              description: A list of node selector requirements by
                                node's labels.
                              items:
                                description: |-
                                  A node selector requirement is a selector that contains values, a key, and an operator
                                  that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies
                                      to.
                                    type: string
                                  operator:
                                    description: |-
                                      Represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: |-
                                      An array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. If the operator is Gt or Lt, the values
                                      array must have a single element, which will be interpreted as an integer.
                                      This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchFields:
                              description: A list of node selector requirements by
                                node's fields.
                              items:
                                description: |-
                                  A node selector requirement is a selector that contains values, a key, and an operator
                                  that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies
                                      to.
                                    type: string
                                  operator:
                                    description: |-
                                      Represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: |-
                                      An array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. If the operator is Gt or Lt, the values
                                      array must have a single element, which will be interpreted as an integer.
                                      This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                          type: object
                          x-kubernetes-map-type: atomic
                        type: array
                        x-kubernetes-list-type: atomic
                    required:
                    - nodeSelectorTerms
                    type: object
                    x-kubernetes-map-type: atomic
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: NodeSelector limits the target node, in addition to the
                  VM's own selector.
                type: object
              preventMigrationToSameHost:
                description: 'PreventMigrationToSameHost keeps the target off the
                  VM''s present node. Default: true.'
                type: boolean
              vmName:
                description: VMName names a VirtualMachine in the same namespace.
                type: string
            required:
            - vmName
            type: object
          status:
            description: Status is the migration's progress.
            properties:
              conditions:
                description: Conditions holds Complete, which says what the attempt
                  waits for or how it ended.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endTime:
                description: EndTime is when the attempt ended, in a cluster.
                format: date-time
                type: string
              info:
                description: Info holds live progress, and then the final figures.
                properties:
                  cpuThrottlePercentage:
                    description: CPUThrottlePercentage is how much the guest is slowed
                      so that the copy catches up.
                    format: int32
                    type: integer
                  disk:
                    description: Disk is the progress of the disks.
                    properties:
                      remaining:
                        description: Remaining is the number of bytes that are known
                          to be left.
                        format: int64
                        type: integer
                      total:
                        description: Total is the size of what is copied.
                        format: int64
                        type: integer
                      transferred:
                        description: Transferred is the number of bytes sent.
                        format: int64
                        type: integer
                    type: object
                  downtimeMs:
                    description: DowntimeMs is the time from the pause on the source
                      until the target ran.
                    format: int64
                    type: integer
                  postCopy:
                    description: PostCopy is true if the guest ran on the target before
                      all its memory was copied.
                    type: boolean
                  ram:
                    description: RAM is the progress of memory.
                    properties:
                      remaining:
                        description: Remaining is the number of bytes that are known
                          to be left.
                        format: int64
                        type: integer
                      total:
                        description: Total is the size of what is copied.
                        format: int64
                        type: integer
                      transferred:
                        description: Transferred is the number of bytes sent.
                        format: int64
                        type: integer
                    type: object
                  setupTimeMs:
                    description: SetupTimeMs is the time before the memory copy began,
                      including the disk copy.
                    format: int64
                    type: integer
                  status:
                    description: Status is the step that the runners are at.
                    type: string
                  totalTimeMs:
                    description: TotalTimeMs is the time since the source began.
                    format: int64
                    type: integer
                type: object
              phase:
                description: Phase sums up the attempt.
                type: string
              queue:
                description: Queue is the migration's state in the cluster-wide queue.
                properties:
                  message:
                    description: Message explains Reason.
                    type: string
                  node:
                    description: Node is the target node for which Send was allowed.
                    type: string
                  reason:
                    description: Reason is why it may go no further, as one word in
                      CamelCase.
                    type: string
                  turn:
                    description: 'Turn is the furthest step that the queue allows:
                      Wait, Reserve (create the target pod) or Send.'
                    type: string
                type: object
              sourceNode:
                description: SourceNode is the source pod's node.
                type: string
              sourcePodIP:
                description: SourcePodIP is the source pod's address.
                type: string
              sourcePodName:
                description: SourcePodName names the source's runner pod.
                type: string
              targetNode:
                description: TargetNode is the target pod's node.
                type: string
              targetPodIP:
                description: TargetPodIP is the target pod's address.
                type: string
              targetPodName:
                description: TargetPodName names the target's runner pod.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
