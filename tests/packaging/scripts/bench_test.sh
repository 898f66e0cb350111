#!/usr/bin/env bash
# bulkhead-bench and scripts/bench, against real members. Usage: bench_test.sh NAME
# shellcheck source=tests/packaging/scripts/harness.sh
source "$(dirname "$0")/harness.sh"

# bench STATUS ARGUMENT...
bench() {
  expect_status "$1" "$BIN_DIR/bulkhead-bench" --endpoints "$ENDPOINTS" --output json "${@:2}"
}

report() { jq -c "$1" "$WORK/out"; }
successes() { report '.series | map_values(.succeeded)'; }
key_count() { etcdctl_at "$ENDPOINTS" get "" --prefix --limit 1 -w json | jq '.count // 0'; }
has_keys() { (($(key_count) > 0)); }

test_every_command_succeeds() {
  local crowd=(--conns 3 --clients 7 --threads 2)
  start_cluster "$BIN_DIR/bulkhead" 1 "$WORK"

  bench 0 put "${crowd[@]}" --total 200 --key-space-size 50 --sequential-keys --val-size 300
  expect_equal "$(successes)" '{"put":200}'
  expect_equal "$(key_count)" 50
  expect_equal "$(report '[.series.put.histogram[].count] | add')" 200
  expect_equal "$(wc -c <"$WORK/err")" 0 # No progress bar without a terminal.

  bench 0 range 0000000 --prefix "${crowd[@]}" --total 100 --limit 5
  expect_equal "$(successes) $(report .notes)" '{"range":100} ["keys in the range: 16"]'
  bench 0 range 00000001 --total 20 --consistency s --keys-only

  bench 0 txn-put "${crowd[@]}" --total 20 --txn-ops 4 --key-space-size 80
  expect_equal "$(successes) $(key_count)" '{"txn-put":20} 80'
  bench 0 txn-mixed "${crowd[@]}" --total 100 --rw-ratio 3 --limit 10
  expect_equal "$(successes | jq -c '[add, .["txn-range"] > .["txn-put"]]')" '[100,true]'

  bench 0 watch "${crowd[@]}" --streams 4 --watch-per-stream 6 --put-total 30 \
    --watched-key-total 3 --key-space-size 3 --sequential-keys
  expect_equal "$(successes)" '{"watch-create":24,"put":30,"watch-event":240}'
  bench 0 watch-latency --streams 2 --watchers-per-stream 3 --put-total 10 --prevkv
  expect_equal "$(successes)" '{"watch-create":6,"put":10,"watch-event":60}'

  bench 0 lease-keepalive "${crowd[@]}" --total 100
  expect_equal "$(successes)" '{"lease-keepalive":100}'
  expect_equal "$(etcdctl_at "$ENDPOINTS" lease list)" 'found 0 leases'
}

test_compacts_and_compares_hashes_through_the_leader() {
  start_cluster "$BIN_DIR/bulkhead" 3 "$WORK"
  bench 0 put --target-leader --total 100 --rate 100 --compact-interval 50ms \
    --compact-index-delta 5 --check-hashkv
  expect_equal "$(report '[(.notes | length), .series.put.seconds >= 0.98]')" '[3,true]'
  expect_status 1 etcdctl_at "$ENDPOINTS" get 00000000 --rev 2
  expect_text "$WORK/err" 'has been compacted'
}

has_five_connections() { (($(ss -Htn state established "sport = :${ENDPOINTS##*:}" | wc -l) >= 5)); }

test_opens_a_socket_for_each_connection() {
  start_cluster "$BIN_DIR/bulkhead" 1 "$WORK"
  start_member bench "$WORK/log" "$BIN_DIR/bulkhead-bench" range key --endpoints "$ENDPOINTS" \
    --conns 5 --clients 5 --total 1000 --rate 10
  eventually has_five_connections
}

test_counts_errors_and_fails() {
  start_cluster "$BIN_DIR/bulkhead" 1 "$WORK"
  bench 1 put --total 3 --val-size 1600000
  expect_equal "$(report '[.ok, .series.put.errors]')" \
    '[false,{"INVALID_ARGUMENT: etcdserver: request is too large":3}]'
  bench 2 put --total none
  stop_members TERM
  bench 1 put --dial-timeout 200ms
  expect_text "$WORK/err" "connecting to $ENDPOINTS"
}

test_gives_up_on_a_member_that_hangs() {
  local client processes status=0
  start_cluster "$BIN_DIR/bulkhead" 1 "$WORK"
  "$BIN_DIR/bulkhead-bench" watch-latency --endpoints "$ENDPOINTS" --put-total 10000 \
    --request-timeout 3s >"$WORK/out" &
  client=$!
  eventually has_keys
  mapfile -t processes < <(echo "${MEMBER_PIDS[0]}" && pgrep -P "${MEMBER_PIDS[0]}")
  kill -s STOP "${processes[@]}"
  wait $client || status=$?
  stop_members KILL
  expect_equal $status 1
  expect_text "$WORK/out" '1  DEADLINE_EXCEEDED: no answer in time'
  expect_text "$WORK/out" 'the event never came'
  expect_text "$WORK/out" 'gave up with [0-9]+ requests unsent'
}

test_script_measures_every_workload() {
  mkdir "$WORK/data"
  expect_status 0 "$ROOT/scripts/bench" --only bulkhead --pairs 1 --scale 0.01 --dir "$WORK/data" \
    put get latency watch watchers # The others need Go, so tests/interop runs them.
  local figure
  for figure in 'CPU a put' "a member's memory" 'CPU a read' 'put, median' 'idle CPU a member' \
    'CPU a delivered event' 'memory a watch'; do
    expect_text "$WORK/out" "\| $figure \| C\+\+ \| [0-9.]*[1-9]"
  done
  expect_equal "$(ls -A "$WORK/data")" ''
}

test_script_saturates_a_member_and_the_floor() {
  expect_status 0 "$ROOT/scripts/bench" --only bulkhead --pairs 1 --scale 0.01 --dir "$WORK" saturation
  local name
  for name in 'serializable Range' 'linearizable Range' Put 'Put, two front ends' 'an empty handler'; do
    expect_text "$WORK/out" "\| $name: requests a second \| h2load \| [1-9]"
  done
}

# figures WORKLOAD CLIENT FIGURE TARGET SERVER VALUE...
figures() {
  jq -nc --arg workload "$1" --arg client "$2" --arg figure "$3" --arg target "$4" --arg server "$5" '
    {servers: ["old"], machine: "m", pairs: 3, scale: 1, date: "d"} as $setting
    | $ARGS.positional | to_entries[]
    | {$workload, $client, unit: "us", $figure, $target, $server, pair: .key, value, $setting}' \
    --jsonargs "${@:6}"
}

test_table_takes_the_median_of_the_pairs_ratios() {
  {
    figures w cpp z 0.25 bulkhead 10 60 20
    figures w cpp z 0.25 etcd 50 400 40
    figures w cpp a 0.7 bulkhead 1 2
    figures w cpp a 0.7 etcd 1 1
    figures w cpp b - bulkhead 12345.6
    figures w cpp c '=0' bulkhead 0 1 0
    figures w cpp d '>0' bulkhead 2
    figures w go z 0.25 bulkhead 1
    figures w go z 0.25 etcd 4000
  } >"$WORK/figures"
  expect_status 0 "$ROOT/scripts/bench" --no-run --figures "$WORK/figures" --chart "$WORK/chart"
  expect_equal "$(grep '^| w' "$WORK/out")" '| w | z | C++ | 20 us | 50 us | 0.2 | 0.25 | yes |
| w | a | C++ | 1.5 us | 1 us | 1.5 | 0.7 | **no** |
| w | b | C++ | 12346 us |  |  |  |  |
| w | c | C++ | 0 us |  |  | =0 | **no** |
| w | d | C++ | 2 us |  |  | >0 | yes |
| w | z | Go | 1 us | 4000 us | 0.00025 | 0.25 | yes |'
  expect_text "$WORK/chart" '2 of 3 ratios meet their targets'
  expect_equal "$(sed -n 's/.*"strong \(end\|met\|missed\)">\(.*\)<.*/\2/p' "$WORK/chart" | xargs)" \
    '0.2 met 0.00025 met 1.5 missed'
}

test_script_merges_figures_and_keeps_them_through_a_failure() {
  {
    figures get cpp stale - bulkhead 1
    figures get go kept - bulkhead 2
    figures watch cpp kept - bulkhead 3
  } >"$WORK/figures"
  # A load generator that cannot watch.
  mkdir "$WORK/bin"
  ln -s "$BIN_DIR/bulkhead" "$WORK/bin"
  # shellcheck disable=SC2016  # For the new script to expand.
  printf '#!/bin/sh\n[ "$1" != watch ] && exec "%s" "$@"\n' "$BIN_DIR/bulkhead-bench" \
    >"$WORK/bin/bulkhead-bench"
  chmod +x "$WORK/bin/bulkhead-bench"
  BULKHEAD_BIN=$WORK/bin expect_status 1 "$ROOT/scripts/bench" --only bulkhead --pairs 1 \
    --scale 0.01 --dir "$WORK" --figures "$WORK/figures" get watch
  expect_text "$WORK/out" '\| get \| CPU a read \| C\+\+ \| [0-9]'
  expect_text "$WORK/out" 'Servers: old, for: get \(go\), watch \(cpp\)'
  expect_equal "$(jq -r .figure "$WORK/figures" | paste -sd ,)" \
    'CPU a read,reads a second,p50,p99,kept,kept'

  echo 'not figures' >"$WORK/other"
  expect_status 1 "$ROOT/scripts/bench" --figures "$WORK/other" get
  expect_text "$WORK/err" 'is not a file that this script wrote'
}

"test_$1"
