# shellcheck shell=bash
# The workload of scripts/bench that saves a 2 GB snapshot and restores it. workloads.sh says what a
# workload is. It fills the store with the Go client, and then uses each server's own tools.
# shellcheck disable=SC2154  # scripts/bench sets work, server and programs.

ISOLATION_WORKLOADS+=(backup)

# timed_peak COMMAND...
# Sets ELAPSED_S, and PEAK_MB to the largest resident size of the command or any one of its children.
timed_peak() {
  local kib
  command time -f '%e %M' -o "$work/time" "$@" >"$work/tool.log" 2>&1 ||
    die "$* failed: $(tail -n 5 "$work/tool.log")"
  read -r ELAPSED_S kib <"$work/time"
  PEAK_MB="$kib * 1024 / 1e6"
}

workload_backup() {
  local data=(--val-size "$BULK_VALUE_BYTES" --total "$(scaled $((2000000000 / BULK_VALUE_BYTES)))")
  local file=$work/cluster/snapshot.db quota=--quota-backend-bytes=16000000000
  local saver=$BIN_DIR/bulkheadctl restorer=$BIN_DIR/bulkheadctl pids before port
  if [[ $server == etcd ]]; then
    saver=$ROOT/build/interop/etcdctl restorer=$ROOT/build/interop/etcdutl
  fi
  ETCD_QUOTA_BACKEND_BYTES=${quota#*=} new_cluster 1
  fill_store "${data[@]}"

  before=$(largest_member_mb)
  mapfile -t pids < <(process_tree "${MEMBER_PIDS[0]}")
  start_background memory perl "$ROOT/scripts/lib/bench/memory_rise.pl" "${pids[@]}"
  start_writer "$ENDPOINTS"
  timed_peak "$saver" snapshot save --endpoints "$ENDPOINTS" "$file"
  stop_writer
  end_background memory TERM || die "the memory of $server could not be followed"
  record "the member's peak memory while saving" MB '<300' "$before + $(<"$work/memory.out")"
  record "the saving tool's peak memory" MB '<300' "$PEAK_MB"
  record "time to save" s - "$ELAPSED_S"
  record "a lone writer's p99 meanwhile" ms - "$(result put.latency_us.p99) / 1000"
  record "the snapshot's size" MB - "$(stat -c %s "$file") / 1e6"
  stop_members KILL
  rm -rf "$work/cluster/m0"

  port=$(free_ports 2)
  ENDPOINTS=http://127.0.0.1:$port
  local peer=http://127.0.0.1:$((port + 1))
  local flags=(--data-dir="$work/cluster/restored" --initial-advertise-peer-urls="$peer"
    --initial-cluster="default=$peer")
  timed_peak "$restorer" snapshot restore "$file" "${flags[@]}"
  record "the restoring tool's peak memory" MB '<300' "$PEAK_MB"
  record "time to restore" s - "$ELAPSED_S"
  start_member restored "$work/cluster/restored.log" "${programs[$server]}" "${flags[@]}" "$quota" \
    --listen-peer-urls="$peer" --{listen,advertise}-client-urls="$ENDPOINTS"
  wait_for_members 600 has_logged_ready || die "the restored $server was not ready in ten minutes"
  client=go load scan "${data[@]}" --page-size 5000
}
