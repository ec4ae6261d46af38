---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: scalingpolicies.vm.neon.tech
spec:
  group: vm.neon.tech
  names:
    kind: ScalingPolicy
    listKind: ScalingPolicyList
    plural: scalingpolicies
    singular: scalingpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.selected
      name: Selected
      type: integer
    - jsonPath: .status.applied
      name: Applied
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: ScalingPolicy rolls autoscaling or recommended sizes out to the
          VMs of its namespace.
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
            description: Spec selects the VMs, and says what to apply to them.
            properties:
              autoscaling:
                description: |-
                  Autoscaling is what Canary and Auto give a VM that has no settings of its own. Sizes are
                  fitted to each VM's slots, minimum and maximum.
                properties:
                  cpu:
                    description: CPU configures CPU scaling.
                    properties:
                      max:
                        description: 'Max is the upper bound. Default: guest.cpus.max.'
                        x-kubernetes-int-or-string: true
                      min:
                        description: 'Min is the lower bound. Default: guest.cpus.min.'
                        x-kubernetes-int-or-string: true
                      shrinkAfter:
                        description: 'ShrinkAfter is how long a smaller size must
                          have sufficed before the VM shrinks. Default: 15s.'
                        type: string
                      step:
                        description: 'Step is the granularity of sizes between the
                          bounds. Default: 250m.'
                        x-kubernetes-int-or-string: true
                      targetPercent:
                        description: 'TargetPercent is the utilization above which
                          the VM grows. Default: 90.'
                        format: int32
                        type: integer
                    type: object
                  enabled:
                    description: 'Enabled turns it off when false. Default: true.'
                    type: boolean
                  memory:
                    description: Memory configures memory scaling.
                    properties:
                      headroom:
                        anyOf:
                        - type: integer
                        - type: string
                        description: |-
                          Headroom is reserved on the node beyond the VM's size, so that it can grow that far
                          without waiting for the kubelet. Default: one slot.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      max:
                        anyOf:
                        - type: integer
                        - type: string
                        description: 'Max is the upper bound. Default: that of guest.memorySlots.'
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      min:
                        anyOf:
                        - type: integer
                        - type: string
                        description: 'Min is the lower bound. Default: that of guest.memorySlots.'
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      shrinkAfter:
                        description: 'ShrinkAfter is how long a smaller size must
                          have sufficed before the VM shrinks. Default: 30s.'
                        type: string
                      targetPercent:
                        description: 'TargetPercent is the utilization, not counting
                          cache, above which the VM grows. Default: 75.'
                        format: int32
                        type: integer
                    type: object
                  migrateToGrow:
                    description: |-
                      MigrateToGrow migrates the VM when its node has no capacity for it to grow. Default: whether it has
                      the label autoscaling.neon.tech/auto-migration-enabled.
                    type: boolean
                  postgres:
                    description: Postgres configures tuning the caches of a Postgres
                      in the guest to the VM's memory.
                    properties:
                      database:
                        description: 'Database is the one to connect to. Default:
                          postgres.'
                        type: string
                      enabled:
                        description: 'Enabled turns the tuning off when false. Default:
                          true.'
                        type: boolean
                      port:
                        description: Port chooses among several servers.
                        format: int32
                        type: integer
                      user:
                        description: 'User is a role that may run ALTER SYSTEM and
                          log in locally. Default: detected.'
                        type: string
                    type: object
                  startupBoost:
                    description: StartupBoost is extra CPU for a time after the VM
                      boots.
                    properties:
                      cpus:
                        description: 'CPUs is the minimum during the boost, within
                          the VM''s bounds. Default: 2.'
                        x-kubernetes-int-or-string: true
                      duration:
                        description: 'Duration is how long it lasts, up to 10m. 0s
                          turns it off. Default: 10s.'
                        type: string
                    type: object
                type: object
              budget:
                description: Budget limits the rate of changes.
                properties:
                  cycle:
                    description: 'Cycle is the length of a cycle. Default: 1m.'
                    type: string
                  vms:
                    description: 'VMs is how many may be changed in a cycle. One that
                      is skipped does not count. Default: 10.'
                    format: int32
                    type: integer
                type: object
              canaryPercent:
                description: 'CanaryPercent is the share of the VMs that go first
                  in mode Canary, rounded up. Default: 10.'
                format: int32
                type: integer
              minConfidence:
                description: 'MinConfidence is the lowest confidence at which mode
                  OneShot applies a recommendation. Default: Medium.'
                enum:
                - Low
                - Medium
                - High
                type: string
              mode:
                description: 'Mode says what the policy does to the VMs. Default:
                  Recommend.'
                enum:
                - Observe
                - Recommend
                - OneShot
                - Canary
                - Auto
                type: string
              observationPeriod:
                description: 'ObservationPeriod is how long after a change an OOM
                  kill or a restart reverts it. Default: 30m.'
                type: string
              paused:
                description: Paused stops further changes. Harmful changes are still
                  reverted.
                type: boolean
              selector:
                description: Selector chooses VMs by their labels. An empty one chooses
                  all in the namespace. Required.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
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
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              whenNoRoom:
                description: 'WhenNoRoom is what a VM does when its node has no capacity
                  for it to grow. Default: Wait.'
                enum:
                - Wait
                - Migrate
                - Restart
                type: string
            type: object
          status:
            description: Status is the rollout's progress.
            properties:
              applied:
                description: Applied is the number of VMs that the policy has changed.
                format: int32
                type: integer
              canary:
                description: Canary is set in mode Canary.
                properties:
                  harm:
                    description: Harm is the OOM kill or restart that reverted the
                      canaries, if any.
                    type: string
                  promoted:
                    description: Promoted is whether the canaries stayed healthy for
                      the observation period.
                    type: boolean
                  vms:
                    description: VMs is the number of canaries.
                    format: int32
                    type: integer
                type: object
              message:
                description: Message says what the rollout waits for, or why it ended.
                type: string
              observedGeneration:
                description: ObservedGeneration is the metadata.generation that this
                  status describes.
                format: int64
                type: integer
              phase:
                description: Phase sums up the rollout.
                type: string
              reverted:
                description: Reverted is the number of VMs whose change was reverted.
                format: int32
                type: integer
              revision:
                description: Revision is a digest of the spec, without paused and
                  budget. A new one starts a new rollout.
                type: string
              selected:
                description: Selected is the number of VMs that follow this policy.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
