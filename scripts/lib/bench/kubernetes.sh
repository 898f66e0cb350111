# shellcheck shell=bash
# The workloads of scripts/bench that load a cluster as Kubernetes does, over mutual TLS. Source it
# after isolation.sh. workloads.sh says what a workload is.
# shellcheck disable=SC2154  # scripts/bench sets work, server and programs.

# make_certificate NAME FLAG...
make_certificate() {
  openssl req -x509 -newkey rsa:2048 -noenc -days 2 -subj "/CN=$1" -keyout "$work/certs/$1.key" \
    -out "$work/certs/$1.crt" "${@:2}" 2>"$work/tool.log" || die "openssl: $(<"$work/tool.log")"
}

make_certificates() {
  local signed=(-CA "$work/certs/ca.crt" -CAkey "$work/certs/ca.key" -addext basicConstraints=CA:false)
  [[ ! -d $work/certs ]] || return 0
  mkdir "$work/certs"
  make_certificate ca
  make_certificate member "${signed[@]}" -addext subjectAltName=IP:127.0.0.1
  make_certificate client "${signed[@]}"
}

# Starts three members that hold the objects. Sets MIX to the flags that reach those.
new_kubernetes_cluster() {
  local certs=$work/certs objects
  make_certificates
  SCHEME=https ETCD_CLIENT_CERT_AUTH=true ETCD_PEER_CLIENT_CERT_AUTH=true \
    ETCD_TRUSTED_CA_FILE=$certs/ca.crt ETCD_PEER_TRUSTED_CA_FILE=$certs/ca.crt \
    ETCD_CERT_FILE=$certs/member.crt ETCD_PEER_CERT_FILE=$certs/member.crt \
    ETCD_KEY_FILE=$certs/member.key ETCD_PEER_KEY_FILE=$certs/member.key new_cluster 3
  # With only a few, the requests for each would wait in line.
  objects=$(scaled 4000)
  MIX=(--certs "$certs" --conns 3 --key-space-size $((objects < 1000 ? 1000 : objects)))
  client=go load seed-objects "${MIX[@]}" --clients 30
  sync --file-system "$work"
}

# run_mix SECONDS FLAG...
run_mix() {
  local requests
  start_cpu_meter
  client=go load kubernetes "${MIX[@]}" --duration "$1s" "${@:2}"
  stop_cpu_meter
  requests=$(jq '.series | .small.succeeded + .list.succeeded + .grant.succeeded + .compact.succeeded' \
    "$work/load.json")
  record "CPU an operation" us 0.33 "$CPU_US / $requests"
  record p50 ms - "$(result small.latency_us.p50) / 1000"
  record p99 ms - "$(result small.latency_us.p99) / 1000"
  record "a put until its event, p50" ms - "$(result delivery.latency_us.p50) / 1000"
  record "a put until its event, p99" ms - "$(result delivery.latency_us.p99) / 1000"
  record "a list, median" ms - "$(result list.latency_us.p50) / 1000"
  note "    $requests operations and $(fact watch_events) watch events; CPU by program: $CPU_SHARES"
}

workload_kubernetes() {
  new_kubernetes_cluster
  run_mix "$(scaled 30)"
  record "a member's memory" MB - "$(largest_member_mb)"
}

workload_kubernetes-busy() {
  new_kubernetes_cluster
  run_mix "$(scaled 30)" --haste 4
}

# Prints the size, in MB, of the largest member's folder. Files come and go while du looks.
largest_folder_mb() {
  { du -sk "$work"/cluster/m?/ 2>/dev/null || true; } | sort -n | awk 'END { print $1 * 1024 / 1e6 }'
}

sample_use() { echo "{\"memory\": $(largest_member_mb), \"disk\": $(largest_folder_mb)}" >>"$work/use"; }

# third_mean memory|disk THIRD
third_mean() {
  jq -s ".[(length * ($2 - 1) / 3 | floor):(length * $2 / 3 | floor)] | map(.$1) | add / length" "$work/use"
}

# record_drift FIGURE UNIT TARGET SECOND_THIRD LAST_THIRD
record_drift() {
  record "$1, last third" "$2" - "$5"
  record "$1, last third over second" "" "$3" "$5 / ($4)"
}

workload_soak() {
  local seconds interval
  seconds=$(scaled 1800) interval=$(scaled 3)
  new_kubernetes_cluster
  rm -f "$work/use"
  sample_use
  while is_running $$ && sleep "$interval"; do sample_use; done 2>/dev/null &
  # shellcheck disable=SC2034  # For end_background.
  BACKGROUND[sampler]=$!
  run_mix "$seconds"
  end_background sampler TERM || true
  until (($(wc -l <"$work/use") >= 3)); do sample_use; done # Only the shortest runs have fewer.
  record_drift "a member's memory" MB '<1.1' "$(third_mean memory 2)" "$(third_mean memory 3)"
  record_drift "a member's disk" MB '<1.1' "$(third_mean disk 2)" "$(third_mean disk 3)"
  record_drift p99 ms '<1.25' "$(result third2.latency_us.p99) / 1000" \
    "$(result third3.latency_us.p99) / 1000"
}
