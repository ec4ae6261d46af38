# For a Prometheus in the cluster that has no operator. It must be allowed to list and watch pods.
scrape_configs:
  - job_name: bellows-runner
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: vm.neon.tech/runner-of, field: status.phase=Running}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: bellows-health, action: keep}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_label_vm_neon_tech_runner_of], target_label: vm}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
  - job_name: bellows-system
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [bellows-system]}
        selectors: [{role: pod, label: app.kubernetes.io/name=bellows, field: status.phase=Running}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
