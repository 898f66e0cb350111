# shellcheck shell=bash
# The workloads of scripts/bench that ask what gets dearer as a member holds more. Source it after
# store.sh. workloads.sh says what a workload is.
# shellcheck disable=SC2154  # scripts/bench sets work, server and programs.

# shellcheck disable=SC2034  # For scripts/bench.
GROWTH_WORKLOADS=(versions idle-watchers)

GROWTH_QUOTA_BYTES=64000000000
GROWTH_CROWD=(--conns 4 --clients 200)
GROWTH_PAGE_KEYS=500
GROWTH_RESTARTS=5
# The default of --store-memory-bytes.
STORE_BUDGET_MB=41.9

# Waits until the members use under a twentieth of a core.
settle() {
  local deadline=$((SECONDS + 900)) before after
  after=$(total_cpu_ns)
  while before=$after && sleep 0.2 && after=$(total_cpu_ns) && ((after - before > 10000000)); do
    ((SECONDS < deadline)) || die "$server was still busy after a quarter of an hour"
  done
}

total_cpu_ns() { cpu_times | awk '{ sum += $3 } END { printf "%.0f", sum }'; }

# cost COMMAND TOTAL FLAG...
# Sets COST_US to the CPU of one request, with the work that it left for later, such as merging files.
cost() {
  start_cpu_meter
  client=go load "$1" --total "$2" "${@:3}"
  settle
  stop_cpu_meter
  COST_US=$(jq -n "$CPU_US / $2")
}

# The anonymous memory of the process that has the store: the applier, or the whole of etcd.
store_memory_mb() {
  local pid
  pid=$(pgrep -P "${MEMBER_PIDS[0]}" -x bulkhead-apply) || pid=${MEMBER_PIDS[0]}
  awk '/^RssAnon:/ { print $2 * 1024 / 1e6 }' "/proc/$pid/status"
}

# record_growth FIGURE UNIT VALUE
# Call it with the size in KEYS. The second time it also records the ratio to the first.
record_growth() {
  record "$1, $KEYS keys" "$2" - "$3"
  [[ ! -v GROWTH_FIRST[$1] ]] || record "$1, larger over smaller" "" '<2' "$3 / ${GROWTH_FIRST[$1]}"
  GROWTH_FIRST[$1]=$3
}

measure_at_size() {
  local data=(--key-space-size "$KEYS" --val-size 64) list empty_mb later_pages round restarts=0
  new_cluster 1
  empty_mb=$(store_memory_mb)
  cost grow "$KEYS" "${data[@]}" --conns 2 --clients 8
  record "CPU a key to fill, $KEYS keys" us - "$COST_US"

  list=("${data[@]}" --page-size "$GROWTH_PAGE_KEYS")
  later_pages=$((KEYS / GROWTH_PAGE_KEYS > 200 ? 200 : KEYS / GROWTH_PAGE_KEYS - 1))
  cost first-pages 20 "${list[@]}"
  record_growth "CPU for a list's first page" us "$COST_US"
  # The first time includes any merging that a first long read starts.
  cost first-pages 20 "${list[@]}"
  record_growth "CPU for a first page, the second time" us "$COST_US"
  cost pages $later_pages "${list[@]}" --first-page 1 --revision "$(fact revision)"
  record_growth "CPU a later page" us "$COST_US"

  cost sample "$(scaled 100000)" "${data[@]}" "${GROWTH_CROWD[@]}"
  record_growth "CPU a get" us "$COST_US"
  cost overwrite "$(scaled 300000)" "${data[@]}" "${GROWTH_CROWD[@]}"
  record_growth "CPU a put" us "$COST_US"
  record_growth "a member's memory" MB "$(largest_member_mb)"
  record "the store's memory, $KEYS keys" MB "<$STORE_BUDGET_MB" "$(store_memory_mb) - $empty_mb"
  # One restart says little, since its time depends on how long ago the store was last flushed.
  for ((round = 0; round < GROWTH_RESTARTS; round++)); do
    ((round == 0)) || cost overwrite "$(scaled $((round * 23000)))" "${data[@]}" "${GROWTH_CROWD[@]}"
    crash_and_restart --total "$KEYS" --val-size 64
    restarts+=" + $RESTART_MS"
  done
  record_growth restart ms "(($restarts) / $GROWTH_RESTARTS)"
}

workload_growth() {
  local -A GROWTH_FIRST=()
  local -x ETCD_QUOTA_BACKEND_BYTES=$GROWTH_QUOTA_BYTES
  local KEYS
  KEYS=$(scaled 1000000)
  ((KEYS >= 2 * GROWTH_PAGE_KEYS)) || die "growth needs a --scale of at least 0.001"
  measure_at_size
  stop_members KILL
  rm -rf "$work/cluster"
  KEYS=$((10 * KEYS))
  measure_at_size
}

# The two keys take turns, so that a drift in the machine's speed falls on both.
workload_versions() {
  local count reads round one=0 many=0 past=0 read=(--val-size 256 "${GROWTH_CROWD[@]}")
  count=$(scaled 100000) reads=$(scaled 20000)
  new_cluster 1
  # A key is as many zeros as it has bytes. Version N of the second is at revision N + 2.
  client=go load put --key-size 7 --val-size 256 --total 1
  cost put "$count" --key-size 8 "${read[@]}"
  for ((round = 0; round < 3; round++)); do
    cost versions "$reads" "${read[@]}" --key 0000000 --version 1
    one+=" + $COST_US"
    cost versions "$reads" "${read[@]}" --key 00000000 --version "$count"
    many+=" + $COST_US"
    cost versions "$reads" "${read[@]}" --key 00000000 --version $((count / 2 + 1)) \
      --revision $((count / 2 + 3))
    past+=" + $COST_US"
  done
  record "CPU a get, one version" us - "($one) / 3"
  record "CPU a get, $count versions" us - "($many) / 3"
  record "CPU a get, many versions over one" "" '<1.2' "($many) / ($one)"
  record "CPU a get of the middle version" us - "($past) / 3"
}

workload_idle-watchers() {
  local count total puts with without
  count=$(scaled 1000000) total=$(scaled 100000)
  puts=(put "$total" --val-size 256 --key-space-size "$count" "${GROWTH_CROWD[@]}")
  new_cluster 1
  cost "${puts[@]}" # The first puts to an empty store are cheaper than later ones.
  cost "${puts[@]}"
  without=$COST_US
  rm -f "$work/watching"
  start_background watchers "${programs[go]}" idle-watchers --endpoints "$ENDPOINTS" --conns 10 \
    --total "$count" --ready-file "$work/watching"
  await watchers test -e "$work/watching"
  settle
  cost "${puts[@]}"
  with=$COST_US
  record "a member's memory" MB - "$(largest_member_mb)"
  end_background watchers TERM || die "the watchers got the wrong events from $server"
  settle
  cost "${puts[@]}" # The store has grown meanwhile, so the puts without come before and after.
  without="(($without + $COST_US) / 2)"
  record "CPU a put, no watchers" us - "$without"
  record "CPU a put, $count watchers" us - "$with"
  record "CPU a put, with over without" "" '<1.2' "$with / $without"
}

# join_new_member
# Adds a learner to a cluster of one, and promotes it once it serves. Sets NEW_URL.
join_new_member() {
  local port peer first_peer
  first_peer=$(tr '\0' '\n' <"/proc/${MEMBER_PIDS[0]}/cmdline" | sed -n 's/^--initial-cluster=//p')
  port=$(free_ports 2)
  NEW_URL=http://127.0.0.1:$port peer=http://127.0.0.1:$((port + 1))
  client=go load add-learner --peer-url "$peer"
  start_member m1 "$work/cluster/m1.log" "${programs[$server]}" --name=m1 --data-dir="$work/cluster/m1" \
    --{listen,advertise}-client-urls="$NEW_URL" --{listen,initial-advertise}-peer-urls="$peer" \
    --initial-cluster="$first_peer,m1=$peer" --initial-cluster-state=existing
  wait_for_members 3600 has_logged_ready || die "the new member of $server was not ready in an hour"
  client=go load promote-learner
}

workload_big-store() {
  local -x ETCD_QUOTA_BACKEND_BYTES=$GROWTH_QUOTA_BYTES
  local keys data began empty_mb reads
  keys=$(scaled 1000000) reads=$(scaled 20000)
  data=(--key-space-size "$keys" --val-size 16000)
  new_cluster 1
  empty_mb=$(store_memory_mb)
  cost grow "$keys" "${data[@]}" --sequential-keys --conns 2 --clients 8
  record "CPU to fill" s - "$CPU_US / 1e6"
  client=go load status
  record "the store's size" MB - "$(fact store_bytes) / 1e6"
  cost sample "$reads" "${data[@]}" "${GROWTH_CROWD[@]}"
  record "CPU a get" us - "$COST_US"
  record "a member's memory" MB - "$(largest_member_mb)"
  record "the store's memory" MB "<$STORE_BUDGET_MB" "$(store_memory_mb) - $empty_mb"

  # The crash comes just after writes, so there is a log to replay.
  client=go load put --total "$(scaled 5000)" --val-size 16000 --key-space-size 5000 --clients 20
  record "a put's p99" ms - "$(result put.latency_us.p99) / 1000"
  crash_and_restart --total "$keys" --val-size 16000
  record restart s '<5' "$RESTART_MS / 1000"

  began=$EPOCHREALTIME
  join_new_member
  record "time until a new member votes" s - "$EPOCHREALTIME - $began"
  record "CPU of both members since their start" s - "$(total_cpu_ns) / 1e9"
  client=go ENDPOINTS=$NEW_URL load sample --total "$reads" "${data[@]}" "${GROWTH_CROWD[@]}"
  client=go ENDPOINTS=$NEW_URL load pages --total 1 --page-size 1 "${data[@]}"
}
