#!/usr/bin/env bash
# bulkhead-bench against real members. Usage: bench_test.sh NAME
# scripts/bench needs Go, so its tests are in tests/interop/bench_test.go.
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

"test_$1"
