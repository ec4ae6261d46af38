rule_files: [../../../deploy/chart/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'bellows_controller_leader', values: 1x10 0x10}
      - {series: 'bellows_guest_oom_kills_total{namespace="a", vm="db"}', values: 0x15 1x5}
      - {series: 'bellows_vms_troubled{namespace="a", condition="Unavailable"}', values: 0x2 1x3 0x15}
      - {series: 'bellows_node_kvm_probe_failed{node="n1"}', values: 1x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="BellowsHasNoLeader"}', value: 1}
          - {labels: '{alertname="BellowsGuestOOMKill"}', value: 1}
          - {labels: '{alertname="BellowsKVMProbeFails"}', value: 1}
