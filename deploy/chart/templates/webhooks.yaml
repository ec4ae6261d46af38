apiVersion: v1
kind: Service
metadata:
  name: bellows-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "bellows.labels" "controller" | nindent 4 }}
spec:
  selector:
    {{- include "bellows.labels" "controller" | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: 9443}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: bellows
  labels:
    {{- include "bellows.labels" "controller" | nindent 4 }}
webhooks:
  - name: mutate.vm.neon.tech
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    # The controller adds the caBundle.
    clientConfig:
      service:
        name: bellows-webhook
        namespace: {{ .Release.Namespace | quote }}
        path: /mutate
    rules:
      - apiGroups: [vm.neon.tech]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [virtualmachines, virtualmachinemigrations, scalingpolicies]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: bellows
  labels:
    {{- include "bellows.labels" "controller" | nindent 4 }}
webhooks:
  - name: validate.vm.neon.tech
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    # The controller adds the caBundle.
    clientConfig:
      service:
        name: bellows-webhook
        namespace: {{ .Release.Namespace | quote }}
        path: /validate
    rules:
      - apiGroups: [vm.neon.tech]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [virtualmachines, virtualmachinemigrations, scalingpolicies]
  {{- include "bellows.evictionWebhooks" . | trim | nindent 2 }}
