# Prometheus alert rules for Bulkhead. They suit any job name: a rule on one of etcd's metrics is
# joined with bulkhead_raft_term, so that it fires only for Bulkhead's members.
groups:
  - name: bulkhead
    rules:
      - alert: BulkheadMemberDown
        expr: up == 0 and on (job, instance) max_over_time(bulkhead_raft_term[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          description: Check its service and its host. The cluster now survives one failure fewer.

      - alert: BulkheadNoLeader
        expr: etcd_server_has_leader == 0 and on (job, instance) bulkhead_raft_term
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} knows of no leader."
          description: It is cut off from its peers, or the cluster has no quorum.

      - alert: BulkheadFrequentElections
        expr: |
          increase(etcd_server_leader_changes_seen_total[15m]) > 4
          and on (job, instance) bulkhead_raft_term
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has seen several new leaders in 15 minutes."
          description: Look at round trips, heartbeat delays and stalled disks.

      - alert: BulkheadPeerUnreachable
        expr: |
          rate(etcd_network_peer_sent_failures_total[5m]) > 1
          and on (job, instance) bulkhead_raft_term
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot send to member {{ $labels.To }}."
          description: Check that member and the network between them, or remove it.

      - alert: BulkheadSlowPeerLink
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, To, le) (rate(etcd_network_peer_round_trip_time_seconds_bucket[5m]))) > 0.1
          and on (job, instance) bulkhead_raft_term
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Round trips from {{ $labels.instance }} to member {{ $labels.To }} take {{ $value | humanizeDuration }}."
          description: Fix the network, or raise --heartbeat-interval and --election-timeout.

      - alert: BulkheadLateHeartbeats
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(bulkhead_raft_heartbeat_delay_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The leader {{ $labels.instance }} sends its heartbeats late."
          description: Raft is short of CPU. Raise its priority, or move other work away.

      - alert: BulkheadDiskStalled
        expr: bulkhead_disk_wait_seconds > 5
        labels: {severity: critical}
        annotations:
          summary: "A sync of the log on {{ $labels.instance }} has taken {{ $value | humanizeDuration }} so far."
          description: The others carry on if they are a majority. Check the device.

      - alert: BulkheadSlowSyncs
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(etcd_disk_wal_fsync_duration_seconds_bucket[5m]))) > 0.25
          and on (job, instance) bulkhead_raft_term
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs of the log on {{ $labels.instance }} take {{ $value | humanizeDuration }}."
          description: Give --wal-dir a faster device, or one of its own.

      - alert: BulkheadApplierBehind
        expr: bulkhead_apply_lag_entries > 1000
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} entries left to apply."
          description: At 5,000 it refuses writes. Look for slow applies in its log.

      - alert: BulkheadComponentStuck
        expr: bulkhead_component_heartbeat_delay_seconds > 3
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.component }} process of {{ $labels.instance }} does not answer its supervisor."
          description: Run bulkheadctl top on that host.

      - alert: BulkheadComponentDown
        expr: bulkhead_component_processes == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no {{ $labels.component }} process."
          description: Its log says why the process does not stay up.

      - alert: BulkheadComponentCrashing
        expr: increase(bulkhead_component_crashes_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.component }} process of {{ $labels.instance }} keeps crashing."
          description: Its log gives each reason. Check its memory limit too.

      - alert: BulkheadFailingProposals
        expr: |
          rate(etcd_server_proposals_failed_total[5m]) > 1
          and on (job, instance) bulkhead_raft_term
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes through {{ $labels.instance }} are refused or time out."
          description: The cluster is overloaded or short of a quorum.

      - alert: BulkheadFailingRequests
        expr: |
          sum by (job, instance) (rate(grpc_server_handled_total{grpc_type="unary",
            grpc_code=~"Unknown|Internal|Unavailable|DataLoss|DeadlineExceeded|ResourceExhausted"}[5m]))
          / sum by (job, instance) (rate(grpc_server_handled_total{grpc_type="unary"}[5m])) > 0.05
          and on (job, instance) bulkhead_raft_term
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.instance }} fail."
          description: Split grpc_server_handled_total by method and code.

      - alert: BulkheadStoreNearlyFull
        expr: |
          etcd_mvcc_db_total_size_in_bytes / etcd_server_quota_backend_bytes > 0.85
          and on (job, instance) bulkhead_raft_term
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its quota."
          description: Compact, delete keys, or raise --quota-backend-bytes.

      - alert: BulkheadDiskFillingUp
        expr: |
          bulkhead_disk_free_bytes < 2e9 or predict_linear(bulkhead_disk_free_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of the {{ $labels.dir }} on {{ $labels.instance }} is nearly full, or will be in four hours."
          description: Remove other files, or grow the file system. Remove nothing inside the member's directories.

      - alert: BulkheadAlarm
        expr: bulkhead_alarm_active == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes because of the alarm {{ $labels.alarm }}."
          description: Remove the cause, and then run etcdctl alarm disarm.

      - alert: BulkheadMemberDiverged
        expr: bulkhead_store_diverged == 1 unless bulkhead_store_mending == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} serves no client: its data differs from the majority's."
          description: Its log says why it does not mend itself. Stop it, remove member/store from its data directory, and start it.

      - alert: BulkheadMemberMending
        expr: bulkhead_store_mending == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has yet to rebuild its bad store, and serves no client."
          description: It needs a healthy majority of the other members. Run bulkheadctl doctor.

      - alert: BulkheadStoreWasRebuilt
        expr: bulkhead_store_set_aside == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has replaced a bad store, and will not do so again this week."
          description: Check its disk and its memory, and then remove member/store/set-aside.

      - alert: BulkheadPeerStalled
        expr: bulkhead_stalled_peers > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Only small messages pass between {{ $labels.instance }} and a peer."
          description: Check the path's MTU.

      - alert: BulkheadDescriptorsRunningOut
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) bulkhead_raft_term
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files."
          description: Raise LimitNOFILE, or find the client that leaks connections.

      - alert: BulkheadCertificateExpiring
        expr: bulkhead_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A certificate of {{ $labels.instance }} expires within two weeks."
          description: Replace its files. The member picks them up without a restart.

      - alert: BulkheadLogLinesDropped
        expr: increase(bulkhead_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has dropped log lines."
          description: Its log output is blocked or too slow.

      - alert: BulkheadAuditLinesLost
        expr: increase(bulkhead_audit_lines_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost lines of its audit log."
          description: The disk of its --audit-log is slow, full or failing.

      - alert: BulkheadArchiveLags
        expr: bulkhead_archive_lag_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The archive of {{ $labels.instance }} cannot restore the last minutes."
          description: Read the log of bulkhead-archive.service, and check its disk.

      - alert: BulkheadArchiverGone
        expr: max_over_time(bulkhead_archive_lag_seconds[1d]) unless bulkhead_archive_lag_seconds
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The archiver {{ $labels.instance }} has stopped reporting."
          description: Read the log of bulkhead-archive.service.

      - alert: BulkheadArchiveGap
        expr: increase(bulkhead_archive_gaps_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The archive of {{ $labels.instance }} fell behind the log, and lacks some revisions."
          description: bulkheadctl archive status says which.
