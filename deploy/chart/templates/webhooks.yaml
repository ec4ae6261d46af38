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
        resources: [virtualmachines, virtualmachinemigrations, virtualmachinesnapshots, scalingpolicies]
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
        resources: [virtualmachines, virtualmachinemigrations, virtualmachinesnapshots, scalingpolicies]
  # An eviction carries its pod's name and none of its labels. A runner's name ends in a way that
  # no generated name does, so only such evictions have to wait while no controller answers.
  {{- range $ours := list true false }}
  - name: evict{{ if not $ours }}-others{{ end }}.vm.neon.tech
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: {{ if $ours }}Fail{{ else }}Ignore{{ end }}
    timeoutSeconds: 5
    clientConfig:
      service:
        name: bellows-webhook
        namespace: {{ $.Release.Namespace | quote }}
        path: /evict
    matchConditions:
      - name: pod-name
        expression: "request.name.matches('-0[b-z2-9]{4}$') == {{ $ours }}"
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/eviction]
  {{- end }}
