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
  - name: v1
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
        type: object
    served: true
    storage: true
