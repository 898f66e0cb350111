# shellcheck shell=bash
# The workloads of scripts/bench about a member that holds many keys or leases. workloads.sh says
# what a workload is. These always use the Go client.
# shellcheck disable=SC2154  # scripts/bench sets work, server and programs.

# shellcheck disable=SC2034  # For scripts/bench.
STORE_WORKLOADS=(list restart leases)

workload_list() {
  local data=(--val-size 256 --total "$(scaled 300000)")
  new_cluster 1
  fill_store "${data[@]}"
  start_cpu_meter
  client=go load list "${data[@]}" --page-size 500 --conns 2
  stop_cpu_meter
  record time s 0.1 "$(result list.seconds)"
  record "the member's CPU" s - "$CPU_US / 1e6"
  note "    writes meanwhile: $(fact writes); CPU by program: $CPU_SHARES"
}

has_exited() { [[ $(ps -o state= -p "$1") != [!Z]* ]]; }

# Kills all the processes of the only member, and returns once they have let go of their files.
crash_member() {
  local pids pid
  mapfile -t pids < <(process_tree "${MEMBER_PIDS[0]}")
  kill -s KILL "${pids[@]}" 2>/dev/null || true # Children may have died with their parent already.
  stop_members KILL
  for pid in "${pids[@]}"; do
    until has_exited "$pid"; do sleep 0.02; done
  done
}

# crash_and_restart FLAG...
# Sets RESTART_MS to the time from the new start to a read of the last key that those flags filled.
crash_and_restart() {
  local words started_us
  mapfile -d '' words <"/proc/${MEMBER_PIDS[0]}/cmdline"
  crash_member
  rm -f "$work/knocking"
  start_background reader "${programs[go]}" first-read "$@" --endpoints "$ENDPOINTS" \
    --ready-file "$work/knocking"
  await reader test -e "$work/knocking"
  started_us=${EPOCHREALTIME//[!0-9]/}
  start_member m0 "$work/cluster/again.log" "${words[@]}"
  while is_running "${BACKGROUND[reader]}"; do
    check_members
    sleep 0.1
  done
  end_background reader KILL || die "the first read failed on $server"
  mv "$work/reader.out" "$work/load.json"
  RESTART_MS=$(jq -n "($(fact answered_at_us) - $started_us) / 1000")
}

workload_restart() {
  local data=(--key-size 64 --val-size 256 --total "$(scaled 1000000)")
  new_cluster 1
  # Either server cuts its log every 10,000 entries. Large transactions alone would not get that
  # far, and etcd would read the whole store from its log again.
  client=go load fill "${data[@]}" --clients 6 --singles "$(scaled 20000)"
  crash_and_restart "${data[@]}"
  record "time to the first linearizable read" ms 0.3 "$RESTART_MS"
  sleep 1 # For what a server goes on loading after it has answered.
  record "memory once loaded" MB 0.3 "$(largest_member_mb)"
  client=go load scan "${data[@]}" --page-size 100000
}

workload_leases() {
  new_cluster 1
  client=go load leases --total "$(scaled 20000)" --ttl 8 --val-size 256 --conns 10 --clients 200
  record "how late the last key goes" ms 0.05 "$(fact last_key_late_us) / 1000"
  record "the most that any key is late" ms - "$(result lateness.latency_us.max) / 1000"
  note "    granting took $(result grant.seconds) s"
}
