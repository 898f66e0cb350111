#!/usr/bin/env bash
# scripts/run, as a person uses it. Usage: run_test.sh NAME
# shellcheck source=tests/packaging/scripts/harness.sh
source "$(dirname "$0")/harness.sh"

PORT=$(free_ports 6)
RUN=("$ROOT/scripts/run" --port "$PORT" --data-dir "$WORK/data dir")

# A background job would otherwise ignore SIGINT.
start_run() {
  start_member run "$WORK/run.log" env --default-signal=INT "${RUN[@]}" "$@"
  eventually grep -q 'Ctrl-C stops it' "$WORK/run.log"
}

listeners() { ss -Htln "sport >= :$PORT and sport < :$((PORT + 6))" | wc -l; }

test_cluster_stops_on_interrupt_and_keeps_its_data() {
  start_run --members 3
  expect_text "$WORK/run.log" "etcdctl --endpoints=.*:$((PORT + 4)) put"
  expect_equal "$(etcdctl_at "127.0.0.1:$PORT" put greeting hello)" OK
  expect_status 1 "${RUN[@]}" --members 3
  expect_text "$WORK/err" 'another scripts/run'
  stop_members INT
  expect_equal "$(listeners)" 0

  start_run --members=3
  expect_equal "$(etcdctl_at "127.0.0.1:$((PORT + 4))" get greeting --print-value-only)" hello
}

test_flags_reach_the_server() {
  start_run --name solo --log-level=error
  expect_status 0 etcdctl_at "127.0.0.1:$PORT" member list
  expect_text "$WORK/out" 'started, solo,'
}

test_member_that_cannot_start_stops_the_rest() {
  mkdir "$WORK/data dir"
  touch "$WORK/data dir/m2"
  expect_status 1 "${RUN[@]}" --members 3
  expect_text "$WORK/err" 'data dir/m2'
  expect_text "$WORK/err" 'member m2 exited'
  expect_equal "$(listeners)" 0
}

test_mistakes_are_named() {
  expect_status 1 "${RUN[@]}" --members 0
  expect_text "$WORK/err" '--members must be'
  expect_status 1 "${RUN[@]}" --members 3 --name x
  expect_text "$WORK/err" '--name cannot go with --members'
}

"test_$1"
