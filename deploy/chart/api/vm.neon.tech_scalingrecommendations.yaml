---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: scalingrecommendations.vm.neon.tech
spec:
  group: vm.neon.tech
  names:
    kind: ScalingRecommendation
    listKind: ScalingRecommendationList
    plural: scalingrecommendations
    singular: scalingrecommendation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .recommended.start.cpus
      name: CPUs
      type: string
    - jsonPath: .recommended.start.memory
      name: Memory
      type: string
    - jsonPath: .recommended.max.cpus
      name: Max CPUs
      type: string
    - jsonPath: .recommended.max.memory
      name: Max Memory
      type: string
    - jsonPath: .recommended.confidence
      name: Confidence
      type: string
    - jsonPath: .unusedSince
      name: Unused
      priority: 1
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: |-
          ScalingRecommendation holds the history of a VM's use, and the sizes that follow from it. The
          controller keeps one, under the VM's name, for each VM that a ScalingPolicy selects.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          history:
            description: History is the measured use behind the recommendation.
            properties:
              boot:
                description: Boot identifies the latest boot.
                type: string
              earlier:
                description: Earlier is the sum of the boots before Boot.
                properties:
                  at:
                    description: At is the Unix time up to which the weights have
                      decayed.
                    format: int64
                    type: integer
                  cpu:
                    description: CPU is in units of 10m.
                    properties:
                      first:
                        description: First is the number of the first bucket in Weights.
                        format: int32
                        type: integer
                      weights:
                        description: Weights are milliseconds, after decay.
                        items:
                          format: int64
                          type: integer
                        type: array
                    type: object
                  killedAt:
                    description: KilledAt is the Unix time of the latest OOM kill.
                    format: int64
                    type: integer
                  killedWith:
                    description: KilledWith is the most memory, in bytes, that the
                      guest had at a recent OOM kill.
                    format: int64
                    type: integer
                  memory:
                    description: Memory is in units of 16Mi.
                    properties:
                      first:
                        description: First is the number of the first bucket in Weights.
                        format: int32
                        type: integer
                      weights:
                        description: Weights are milliseconds, after decay.
                        items:
                          format: int64
                          type: integer
                        type: array
                    type: object
                  watchedMs:
                    description: Watched is the time that all the samples cover, in
                      milliseconds. It does not decay.
                    format: int64
                    type: integer
                type: object
              formatVersion:
                description: FormatVersion says how to read the rest. A controller
                  leaves a later format alone.
                format: int32
                type: integer
              latest:
                description: Latest is the history of that boot, as of the last write.
                  Its runner has a newer one.
                properties:
                  at:
                    description: At is the Unix time up to which the weights have
                      decayed.
                    format: int64
                    type: integer
                  cpu:
                    description: CPU is in units of 10m.
                    properties:
                      first:
                        description: First is the number of the first bucket in Weights.
                        format: int32
                        type: integer
                      weights:
                        description: Weights are milliseconds, after decay.
                        items:
                          format: int64
                          type: integer
                        type: array
                    type: object
                  killedAt:
                    description: KilledAt is the Unix time of the latest OOM kill.
                    format: int64
                    type: integer
                  killedWith:
                    description: KilledWith is the most memory, in bytes, that the
                      guest had at a recent OOM kill.
                    format: int64
                    type: integer
                  memory:
                    description: Memory is in units of 16Mi.
                    properties:
                      first:
                        description: First is the number of the first bucket in Weights.
                        format: int32
                        type: integer
                      weights:
                        description: Weights are milliseconds, after decay.
                        items:
                          format: int64
                          type: integer
                        type: array
                    type: object
                  watchedMs:
                    description: Watched is the time that all the samples cover, in
                      milliseconds. It does not decay.
                    format: int64
                    type: integer
                type: object
            required:
            - formatVersion
            type: object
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
          recommended:
            description: Recommended is unset in mode Observe, and until there is
              a history.
            properties:
              confidence:
                description: Confidence grows with the length of the history.
                enum:
                - Low
                - Medium
                - High
                type: string
              max:
                description: Max is the upper bound for autoscaling.
                properties:
                  cpus:
                    description: CPUs is in cores.
                    x-kubernetes-int-or-string: true
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Memory is in bytes.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                required:
                - memory
                type: object
              min:
                description: Min is the lower bound for autoscaling.
                properties:
                  cpus:
                    description: CPUs is in cores.
                    x-kubernetes-int-or-string: true
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Memory is in bytes.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                required:
                - memory
                type: object
              start:
                description: Start is the size to boot with, or to keep without autoscaling.
                properties:
                  cpus:
                    description: CPUs is in cores.
                    x-kubernetes-int-or-string: true
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Memory is in bytes.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                required:
                - memory
                type: object
            required:
            - confidence
            - max
            - min
            - start
            type: object
          unusedSince:
            description: |-
              UnusedSince is set while there is no such VM, or no policy selects it. After a grace
              period the object is deleted.
            format: date-time
            type: string
        type: object
    served: true
    storage: true
    subresources: {}
