# shellcheck shell=bash
# The workloads of scripts/bench. To add one, write workload_NAME and put NAME in WORKLOADS.
#
# The function is called once for each server in each pair, and its cluster is removed afterwards.
# It has the functions of measure.sh, and these:
#
#   new_cluster SIZE                  starts the server whose turn it is
#   load COMMAND FLAG...              runs the load generator, and ends the run on any error
#   result PATH                       a figure from the latest load's JSON, below "series"
#   scaled COUNT                      COUNT times --scale
#   record FIGURE UNIT TARGET VALUE   adds to the table; VALUE is arithmetic. TARGET is the highest
#                                     ratio, or "=N", ">N" or "<N" for Bulkhead's every run, or "-"

# shellcheck disable=SC2034  # For scripts/bench.
WORKLOADS=(put get latency watch watchers "${STORE_WORKLOADS[@]}" "${ISOLATION_WORKLOADS[@]}"
  kubernetes kubernetes-busy "${GROWTH_WORKLOADS[@]}" saturation)
# shellcheck disable=SC2034  # For scripts/bench, which runs these only by name.
LONG_WORKLOADS=(soak growth big-store)

SIZES=(--key-size 8 --val-size 256)
FIRST_KEY=00000000

# crowd NOUN COMMAND FLAG...
# Records how the cluster does under 1,000 clients.
crowd() {
  local noun=$1 command=$2 total
  total=$(scaled 100000)
  start_cpu_meter
  load "${@:2}" --conns 100 --clients 1000 --total "$total"
  sleep 0.3 # Followers and periodic commits finish their share after the last answer.
  stop_cpu_meter
  record "CPU a $noun" us 0.25 "$CPU_US / $total"
  record "${noun}s a second" "" - "$(result "$command.per_second")"
  record p50 ms - "$(result "$command.latency_us.p50") / 1000"
  record p99 ms - "$(result "$command.latency_us.p99") / 1000"
  note "    CPU by program: $CPU_SHARES"
}

workload_put() {
  new_cluster 3
  crowd put put "${SIZES[@]}" --sequential-keys --key-space-size "$(scaled 100000)"
  record "a member's memory" MB 1.0 "$(largest_member_mb)"
}

workload_get() {
  new_cluster 3
  load put "${SIZES[@]}" --total 1
  crowd read range $FIRST_KEY --consistency l
}

workload_latency() {
  local total
  total=$(scaled 5000)
  new_cluster 3
  load put --target-leader "${SIZES[@]}" --total "$total" --sequential-keys --key-space-size "$total"
  record "put, median" us 0.7 "$(result put.latency_us.p50)"
  load range $FIRST_KEY --target-leader --consistency l --total "$total"
  record "linearizable get, median" us 0.7 "$(result range.latency_us.p50)"
  sleep 1
  start_cpu_meter
  sleep "$(scaled 10)"
  stop_cpu_meter
  record "idle CPU a member" % 1.0 "100 * $CPU_US / $WALL_US / 3"
}
