# A drain needs a controller to move the VMs.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bellows-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "bellows.labels" "controller" | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "bellows.labels" "controller" | nindent 6 }}
