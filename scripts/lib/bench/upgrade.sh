# shellcheck shell=bash
# The workload of scripts/bench that upgrades a cluster under a lone writer. Source it after
# isolation.sh.
# shellcheck disable=SC2154  # scripts/bench sets work, server and programs.

ISOLATION_WORKLOADS+=(upgrade)

# restart_component NAME
# On each member in turn. A restart takes the same steps as an upgrade.
restart_component() {
  local pid
  for pid in "${MEMBER_PIDS[@]}"; do
    "$BIN_DIR/bulkheadctl" component restart "$1" --pid "$pid" >/dev/null ||
      die "the restart of $1 failed"
    sleep 0.3
  done
}

# All that etcd can do.
restart_members() {
  local i words
  for i in "${!MEMBER_PIDS[@]}"; do
    mapfile -d '' words <"/proc/${MEMBER_PIDS[i]}/cmdline"
    kill -s TERM "${MEMBER_PIDS[i]}"
    wait "${MEMBER_PIDS[i]}" 2>/dev/null || true
    : >"${MEMBER_LOGS[i]}"
    setpriv --pdeathsig TERM -- "${words[@]}" </dev/null >>"${MEMBER_LOGS[i]}" 2>&1 &
    MEMBER_PIDS[i]=$!
    wait_for_members 60 has_logged_ready || die "$server was not back after a minute"
    sleep 0.3
  done
}

# time_pause COMMAND...
# Sets PAUSE_MS to the longest put meanwhile. The writer goes round the members, so it meets the
# pause of each.
time_pause() {
  start_writer "$ENDPOINTS"
  "$@"
  stop_writer
  PAUSE_MS=$(jq -n "$(result put.latency_us.max) / 1000")
}

workload_upgrade() {
  local component term_before longest=0 elections=0
  new_cluster 3
  fill_store --val-size "$BULK_VALUE_BYTES" --total "$(scaled $((100000000 / BULK_VALUE_BYTES)))"
  if [[ $server == bulkhead ]]; then
    for component in wal apply raft api supervisor; do
      find_leader
      term_before=$TERM_NOW
      time_pause restart_component $component
      [[ $(jq '.notes | length' "$work/load.json") == 0 ]] || die "a put failed for $component"
      record "longest write pause: $component" ms - "$PAUSE_MS"
      longest=$(jq -n "[$longest, $PAUSE_MS] | max")
      find_leader
      [[ $component == raft ]] || elections=$((elections + TERM_NOW - term_before))
    done
    record "elections, but for raft" "" '=0' "$elections"
  else
    time_pause restart_members
    longest=$PAUSE_MS
  fi
  record "longest write pause" ms '<250' "$longest"
}
