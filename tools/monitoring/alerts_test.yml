# promtool test rules tools/monitoring/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: only Bulkhead's members count, and only once the trouble has lasted
    interval: 1m
    input_series:
      - {series: 'bulkhead_raft_term{job="kv", instance="a"}', values: 2x20}
      - {series: 'etcd_server_has_leader{job="kv", instance="a"}', values: 1 0 1 1 0x16}
      - {series: 'etcd_server_has_leader{job="etcd", instance="e"}', values: 0x20}
      - {series: 'bulkhead_raft_term{job="kv", instance="b"}', values: 2 2 stale}
      - {series: 'up{job="kv", instance="b"}', values: 1 1 0x18}
      - {series: 'up{job="web", instance="w"}', values: 0x20}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BulkheadNoLeader", instance="a"}', value: 1}
          - {labels: '{alertname="BulkheadMemberDown", instance="b"}', value: 1}

  - name: a stalled disk fires at once
    interval: 1m
    input_series:
      - {series: 'bulkhead_disk_wait_seconds{job="kv", instance="a"}', values: 0.01 30}
    alert_rule_test:
      - {eval_time: 0m, alertname: BulkheadDiskStalled, exp_alerts: []}
      - eval_time: 1m
        alertname: BulkheadDiskStalled
        exp_alerts:
          - exp_labels: {job: kv, instance: a, severity: critical}
            exp_annotations:
              summary: A sync of the log on a has taken 30s so far.
              description: The others carry on if they are a majority. Check the device.

  - name: planned restarts, cancelled streams and a store without a quota are no trouble
    interval: 1m
    input_series:
      - {series: 'bulkhead_raft_term{job="kv", instance="a"}', values: 2x20}
      - {series: 'bulkhead_component_restarts_total{job="kv", instance="a", component="api"}', values: 0+1x20}
      - {series: 'bulkhead_component_crashes_total{job="kv", instance="a", component="api"}', values: 0x20}
      - {series: 'grpc_server_handled_total{job="kv", instance="a", grpc_type="unary", grpc_code="OK"}', values: 0+100x20}
      - {series: 'grpc_server_handled_total{job="kv", instance="a", grpc_type="bidi_stream", grpc_code="Unavailable"}', values: 0+100x20}
      - {series: 'etcd_mvcc_db_total_size_in_bytes{job="kv", instance="a"}', values: 900x20}
      - {series: 'etcd_server_quota_backend_bytes{job="kv", instance="a"}', values: -1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  - name: crashes, failing calls, slow syncs and a full store are
    interval: 1m
    input_series:
      - {series: 'bulkhead_raft_term{job="kv", instance="a"}', values: 2x20}
      - {series: 'bulkhead_component_crashes_total{job="kv", instance="a", component="apply"}', values: 0+1x20}
      - {series: 'grpc_server_handled_total{job="kv", instance="a", grpc_type="unary", grpc_code="OK"}', values: 0+100x20}
      - {series: 'grpc_server_handled_total{job="kv", instance="a", grpc_type="unary", grpc_code="Unavailable"}', values: 0+10x20}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="kv", instance="a", le="0.256"}', values: 0+90x20}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="kv", instance="a", le="0.512"}', values: 0+100x20}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="kv", instance="a", le="+Inf"}', values: 0+100x20}
      - {series: 'etcd_mvcc_db_total_size_in_bytes{job="kv", instance="a"}', values: 900x20}
      - {series: 'etcd_server_quota_backend_bytes{job="kv", instance="a"}', values: 1000x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BulkheadComponentCrashing"}', value: 1}
          - {labels: '{alertname="BulkheadFailingRequests"}', value: 1}
          - {labels: '{alertname="BulkheadSlowSyncs"}', value: 1}
          - {labels: '{alertname="BulkheadStoreNearlyFull"}', value: 1}
