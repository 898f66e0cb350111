# shellcheck shell=bash
# The workloads of scripts/bench that watch keys. workloads.sh says what a workload is.
# shellcheck disable=SC2154  # scripts/bench sets work, client and programs.

# open_watches FLAG...
# Returns once the watches exist. Nothing is put until put_to_watches.
open_watches() {
  rm -f "$work/holding"
  start_background watcher "${programs[$client]}" watch "$@" "${SIZES[@]}" --conns 100 \
    --endpoints "$ENDPOINTS" --output json --hold-file "$work/holding"
  await watcher test -e "$work/holding"
}

# put_to_watches EVENTS
# Returns once that many events have come. Afterwards `result` reads the watcher's report.
put_to_watches() {
  local status=0
  rm "$work/holding"
  wait "${BACKGROUND[watcher]}" || status=$?
  unset 'BACKGROUND[watcher]'
  mv "$work/watcher.out" "$work/load.json"
  ((status == 0)) || load_failed watch
  (($(result watch-event.succeeded) == $1)) || die "$server did not deliver $1 events"
}

workload_watch() {
  local streams=1000 puts
  puts=$(scaled 500)
  new_cluster 1
  open_watches --streams $streams --watch-per-stream 1 --prefix --put-total "$puts"
  start_cpu_meter
  put_to_watches $((streams * puts))
  sleep 0.3
  stop_cpu_meter
  record "CPU a delivered event" us 0.25 "$CPU_US / $streams / $puts"
  record "events a second" "" - "$(result watch-event.per_second)"
  record p50 ms - "$(result watch-event.latency_us.p50) / 1000"
  record p99 ms - "$(result watch-event.latency_us.p99) / 1000"
  note "    CPU by program: $CPU_SHARES"
}

# Each watch has a key of its own, so that none can share another's memory.
workload_watchers() {
  local streams watches puts before after
  streams=$(scaled 5000)
  watches=$((streams * 100))
  puts=$(scaled 500)
  new_cluster 1
  before=$(largest_member_mb)
  open_watches --streams "$streams" --watch-per-stream 100 --put-total "$puts" --sequential-keys \
    --watched-key-total $watches --key-space-size $watches
  after=$(largest_member_mb)
  put_to_watches "$puts"
  record "memory a watch" B 0.25 "($after - $before) * 1e6 / $watches"
  record "watches created a second" "" - "$(result watch-create.per_second)"
}
