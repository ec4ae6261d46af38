apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bellows-viewer
  labels:
    {{- include "bellows.labels" "api" | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [vm.neon.tech]
    resources: [virtualmachines, virtualmachinemigrations, virtualmachinesnapshots, scalingpolicies, scalingrecommendations]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
# `kubectl bellows exec` and `console` also need create on pods/exec. The built-in edit role
# has that. This one does not, because it would open every pod in the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bellows-editor
  labels:
    {{- include "bellows.labels" "api" | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [vm.neon.tech]
    resources: [virtualmachines, virtualmachinemigrations, virtualmachinesnapshots, scalingpolicies, scalingrecommendations]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
