# shellcheck shell=bash
# The workload of scripts/bench that saturates one member with h2load, which costs far less than a
# gRPC client. workloads.sh says what a workload is.
# shellcheck disable=SC2154  # scripts/bench sets work, server, scale and programs.

H2LOAD_CONNECTIONS=32
H2LOAD_STREAMS=32

# Each file is a gRPC message for the key 00000000: a zero, its size in four bytes, and protobuf.
write_requests() {
  printf '\0\0\0\0\x0a\x0a\x08%s' 00000000 >"$work/linearizable.grpc"
  printf '\0\0\0\0\x0c\x0a\x08%s\x38\x01' 00000000 >"$work/serializable.grpc"
  { printf '\0\0\0\x01\x0d\x0a\x08%s\x12\x80\x02' 00000000 && head -c 256 /dev/urandom; } >"$work/put.grpc"
}

# h2_load METHOD REQUEST COUNT ANSWER_BYTES
# Sets H2_RATE. h2load does not read a call's status, but one that fails has no message, so the
# answers must add up to at least ANSWER_BYTES each.
h2_load() {
  local bytes
  h2load -n "$3" -c $H2LOAD_CONNECTIONS -m $H2LOAD_STREAMS -N 30 -d "$work/$2.grpc" \
    -H 'content-type: application/grpc' -H 'te: trailers' "$ENDPOINTS/etcdserverpb.KV/$1" \
    >"$work/tool.log" 2>&1 || true
  bytes=$(sed -n 's/^traffic:.*(\([0-9]*\)) data$/\1/p' "$work/tool.log")
  if ! grep -q " $3 succeeded, 0 failed" "$work/tool.log" || ((bytes < $3 * $4)); then
    die "not all of h2load's $1 calls succeeded on $server: $(tail -n 11 "$work/tool.log")"
  fi
  H2_RATE=$(sed -n 's/^finished in [^,]*, \([0-9.]*\) req.*/\1/p' "$work/tool.log")
}

# saturate NAME METHOD REQUEST ANSWER_BYTES
# A short run finds how many requests take three seconds. Sets H2_SENT to the number in both runs.
saturate() {
  local least=$((H2LOAD_CONNECTIONS * H2LOAD_STREAMS)) trial total
  trial=$((least + $(scaled 10000)))
  h2_load "$2" "$3" $trial "$4"
  total=$((least + $(scaled $((3 * ${H2_RATE%.*})))))
  start_cpu_meter
  h2_load "$2" "$3" $total "$4"
  stop_cpu_meter
  H2_SENT=$((trial + total))
  record "$1: requests a second" "" - "$H2_RATE"
  record "$1: CPU a request" us - "$CPU_US / $total"
}

# require_handled METHOD COUNT
# The member itself must have counted that many successes.
require_handled() {
  local handled
  handled=$(curl -fsS --noproxy '*' "$ENDPOINTS/metrics" | awk -v method="grpc_method=\"$1\"" '
    /^grpc_server_handled_total.*grpc_code="OK"/ && index($0, method) { sum += $NF }
    END { printf "%.0f", sum }')
  ((handled == $2)) || die "$server counted $handled successful $1 calls, not $2"
}

# saturate_member SUFFIX
saturate_member() {
  local reads
  new_cluster 1
  h2_load Put put $H2LOAD_CONNECTIONS 20
  saturate "serializable Range$1" Range serializable 280
  reads=$H2_SENT
  saturate "linearizable Range$1" Range linearizable 280
  require_handled Range $((reads + H2_SENT))
  saturate "Put$1" Put put 20
  require_handled Put $((H2LOAD_CONNECTIONS + H2_SENT))
  stop_members KILL
  rm -rf "$work/cluster"
}

workload_saturation() {
  write_requests
  saturate_member ""
  [[ $server == bulkhead ]] || return 0
  ETCD_FRONTENDS=2 saturate_member ", two front ends"

  build_programs bulkhead-floor
  ENDPOINTS=http://127.0.0.1:$(free_ports 1)
  start_member floor "$work/floor.log" "$BIN_DIR/bulkhead-floor" "$ENDPOINTS"
  wait_for_members 60 has_logged_ready || die "bulkhead-floor was not ready after a minute"
  saturate "an empty handler" Range serializable 5
}
