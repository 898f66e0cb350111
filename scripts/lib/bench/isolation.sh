# shellcheck shell=bash
# The workloads of scripts/bench that time a lone writer while something else goes wrong.
# workloads.sh says what a workload is. These always use the Go client.
# shellcheck disable=SC2154  # scripts/bench sets work, server and programs.

# shellcheck disable=SC2034  # For scripts/bench.
ISOLATION_WORKLOADS=(scan defrag dead-disk failover slow-disks)

BULK_VALUE_BYTES=4000
# Long enough for either server to replace its leader, or to show that it does not.
OUTAGE_SECONDS=4

# Processes that run beside a workload, by name.
declare -A BACKGROUND=()

# start_background NAME COMMAND...
# Its output goes to $work/NAME.out.
start_background() {
  setpriv --pdeathsig KILL -- "${@:2}" </dev/null >"$work/$1.out" &
  BACKGROUND[$1]=$!
}

# end_background NAME SIGNAL
# Returns the process's exit status.
end_background() {
  local pid=${BACKGROUND[$1]}
  unset "BACKGROUND[$1]"
  {
    kill -s "$2" "$pid" || true
    wait "$pid"
  } 2>/dev/null
}

kill_background() {
  local name
  for name in "${!BACKGROUND[@]}"; do end_background "$name" KILL || true; done
}

# await NAME TEST...
# Waits until TEST holds, which the background process NAME is to bring about.
await() {
  local deadline=$((SECONDS + 300))
  until "${@:2}"; do
    is_running "${BACKGROUND[$1]}" || die "$1 ended early on $server"
    ((SECONDS < deadline)) || die "$1 had not begun after five minutes on $server"
    sleep 0.02
  done
}

fact() { jq -e --arg name "$1" '.facts[$name]' "$work/load.json"; }

# Sets LEADER to the leader's index, LEADER_URL, FOLLOWER_URL and TERM_NOW.
find_leader() {
  local urls deadline=$((SECONDS + 60))
  IFS=, read -ra urls <<<"$ENDPOINTS"
  until client=go load status && LEADER=$(fact leader) && ((LEADER >= 0)); do
    ((SECONDS < deadline)) || die "$server had no leader for a minute"
    sleep 0.1
  done
  TERM_NOW=$(fact term)
  LEADER_URL=${urls[LEADER]}
  FOLLOWER_URL=${urls[(LEADER + 1) % ${#urls[@]}]}
}

# start_writer URL FLAG...
# It is a process of its own, so that another client's garbage collection cannot delay it.
start_writer() {
  rm -f "$work/writing"
  start_background writer "${programs[go]}" steady --endpoints "$1" --val-size 256 \
    --ready-file "$work/writing" "${@:2}"
  await writer test -e "$work/writing"
}

# Afterwards `result` and `fact` read the writer's report.
stop_writer() {
  end_background writer TERM || die "the writer failed on $server"
  mv "$work/writer.out" "$work/load.json"
  jq -r '"    " + .notes[]' "$work/load.json" >&2
}

# delay_syncs DELAY MEMBER_PID...
# Returns once strace has hold of every process. It lasts until the end of the workload.
delay_syncs() {
  local pids
  mapfile -t pids < <(process_tree "${@:2}")
  : >"$work/syncs"
  start_background strace strace -qq -f -o "$work/syncs" -e trace=fsync,fdatasync \
    -e "inject=fsync,fdatasync:delay_enter=$1" "${pids[@]/#/--attach=}"
  await strace are_traced "${pids[@]}"
}

are_traced() {
  local pid
  for pid; do
    ! grep -qsx 'TracerPid:.0' "/proc/$pid"/task/*/status || return 1
  done
}

require_delayed_sync() { grep -qF 'sync(' "$work/syncs" || die "strace caught no sync of $server"; }

# fill_store FLAG...
fill_store() {
  client=go load fill "$@" --conns "${#MEMBER_PIDS[@]}" --clients 6
  sync --file-system "$work" # Or the writer's syncs would pay for the filling.
  sleep 1
}

workload_scan() {
  local data=(--val-size "$BULK_VALUE_BYTES" --total "$(scaled $((200000000 / BULK_VALUE_BYTES)))")
  local pids seconds
  new_cluster 3
  fill_store "${data[@]}"
  find_leader
  mapfile -t pids < <(process_tree "${MEMBER_PIDS[LEADER]}")
  start_background memory perl "$ROOT/scripts/lib/bench/memory_rise.pl" "${pids[@]}"
  start_writer "$LEADER_URL"
  client=go ENDPOINTS=$LEADER_URL load scan "${data[@]}" --conns 4 --clients 4 --scans 3
  seconds=$(result scan.seconds)
  stop_writer
  end_background memory TERM || die "the memory of $server's leader could not be followed"
  record "the leader's extra memory" MB 0.05 "$(<"$work/memory.out")"
  record "a lone writer's p99" ms 0.25 "$(result put.latency_us.p99) / 1000"
  record "time for all scans" s - "$seconds"
}

workload_defrag() {
  local data=(--val-size "$BULK_VALUE_BYTES" --total "$(scaled $((400000000 / BULK_VALUE_BYTES)))")
  local seconds
  new_cluster 1
  fill_store "${data[@]}" --passes 2
  start_writer "$ENDPOINTS"
  client=go load defrag
  seconds=$(result defrag.seconds)
  sleep 1 # For what a server goes on doing after it has answered.
  stop_writer
  record "longest write stall" ms 0.03 "$(result put.latency_us.max) / 1000"
  record "time to compact and defragment" s - "$seconds"
  client=go load status
  record "size afterwards" MB - "$(fact store_bytes) / 1e6"
  client=go load scan "${data[@]}" --passes 2 --page-size 5000
}

workload_dead-disk() {
  new_cluster 3
  find_leader
  start_writer "$FOLLOWER_URL" --retry-after 100ms
  delay_syncs 1000s "${MEMBER_PIDS[LEADER]}"
  sleep $OUTAGE_SECONDS
  stop_writer
  require_delayed_sync
  record "longest gap" ms 0.2 "$(result gap.latency_us.max) / 1000"
}

workload_failover() {
  local pids
  new_cluster 3
  find_leader
  mapfile -t pids < <(process_tree "${MEMBER_PIDS[LEADER]}")
  start_writer "$FOLLOWER_URL" --retry-after 100ms
  {
    kill -s KILL "${pids[@]}" || true # Children may have died with their parent already.
    wait "${pids[0]}" || true
  } 2>/dev/null
  unset 'MEMBER_PIDS[LEADER]'
  sleep $OUTAGE_SECONDS
  stop_writer
  record "longest gap" ms 0.3 "$(result gap.latency_us.max) / 1000"
}

workload_slow-disks() {
  local term_before
  new_cluster 3
  find_leader
  term_before=$TERM_NOW
  delay_syncs 2500ms "${MEMBER_PIDS[@]}"
  start_writer "$FOLLOWER_URL" --warm-up 0
  sleep $((10 + $(scaled 20)))
  kill -s TERM "${BACKGROUND[writer]}" # Puts that finish once the disks are quick do not count.
  require_delayed_sync
  end_background strace KILL || true
  stop_writer
  record "writes that succeeded" "" '>0' "$(fact puts_before_stop)"
  find_leader
  record elections "" '=0' "$TERM_NOW - $term_before"
}
