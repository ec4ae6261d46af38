{{- define "bellows.monitoringLabels" -}}
{{ include "bellows.labels" "monitoring" }}
{{- with .Values.monitoring.labels }}
{{ toYaml . }}
{{- end }}
{{- end }}
{{- if (.Values.monitoring).operator }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: bellows-runner
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "bellows.monitoringLabels" . | nindent 4 }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions: [{key: vm.neon.tech/runner-of, operator: Exists}]
  podMetricsEndpoints:
    - port: bellows-health
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_vm_neon_tech_runner_of], targetLabel: vm}
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: bellows-system
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "bellows.monitoringLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: bellows}
  podMetricsEndpoints:
    - port: metrics
      # The controller's own namespace label is that of the VMs.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: bellows
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "bellows.monitoringLabels" . | nindent 4 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if (.Values.monitoring).dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: bellows-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    grafana_dashboard: "1"
    {{- include "bellows.monitoringLabels" . | nindent 4 }}
data:
  bellows.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
