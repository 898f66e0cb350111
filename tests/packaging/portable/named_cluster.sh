# shellcheck shell=bash
# Three members from the tarball, with mutual TLS and peers that go by name, in the root $WORK/root.
# m0 is in /etc/hosts, and the others are only in DNS. Every name means 127.0.0.1, because a peer's
# certificate must name the address that it dials from. Source it after harness.sh.

NAMES=(m0.example.test m1.example.test m2.example.test)

# make_certificate NAME [OPENSSL ARGUMENT...]
make_certificate() {
  expect_status 0 openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" \
    -keyout "root/pki/$1.key" -out "root/pki/$1.crt" "${@:2}"
}

# ctl NUMBER ARGUMENT...
# With no --cacert, so it must find the authority where RHEL keeps its bundle.
ctl() {
  in_root root bulkheadctl --endpoints="https://${NAMES[$1]}:2${1}79" --{dial,command}-timeout=30s \
    --cert="/pki/${NAMES[0]}.crt" --key="/pki/${NAMES[0]}.key" "${@:2}"
}

start_named_cluster() {
  local i name peers=() cluster
  unpack_tarball root/usr/local
  mkdir -p root/{etc/pki/tls/certs,pki}
  make_certificate ca
  for name in "${NAMES[@]}"; do
    make_certificate "$name" -CA root/pki/ca.crt -CAkey root/pki/ca.key \
      -addext basicConstraints=CA:FALSE -addext "subjectAltName=DNS:$name"
    peers+=("${name%%.*}=https://$name:2${#peers[@]}80")
  done
  cluster=$(IFS=, && echo "${peers[*]}")
  cp root/pki/ca.crt root/etc/pki/tls/certs/ca-bundle.crt
  echo "127.0.0.1 ${NAMES[0]}" >root/etc/hosts
  echo 'nameserver 127.0.0.53' >root/etc/resolv.conf
  # A host's own choice of plug-ins must not matter.
  echo 'hosts: myhostname resolve [UNAVAIL=return] files dns' >root/etc/nsswitch.conf
  ip address add 127.0.0.53/32 dev lo
  dnsmasq --no-daemon --conf-file=/dev/null --no-hosts --no-resolv --listen-address=127.0.0.53 \
    --bind-dynamic --local=/test/ --host-record="${NAMES[1]},${NAMES[2]},127.0.0.1" &>dns.log &

  for i in 0 1 2; do
    name=${NAMES[i]}
    start_member "m$i" "$WORK/m$i.log" "${IN_ROOT[@]}" root /usr/local/bin/bulkhead --name="m$i" --data-dir="/m$i" \
      --listen-client-urls="https://127.0.0.1:2${i}79" --advertise-client-urls="https://$name:2${i}79" \
      --listen-peer-urls="https://127.0.0.1:2${i}80" --initial-advertise-peer-urls="https://$name:2${i}80" \
      --initial-cluster="$cluster" --{,peer-}cert-file="/pki/$name.crt" --{,peer-}key-file="/pki/$name.key" \
      --{,peer-}trusted-ca-file=/pki/ca.crt --{,peer-}client-cert-auth
  done
  wait_for_members 120 has_logged_ready || die "the cluster is not ready: $(tail -n 15 m?.log)"
}

# It takes a write, a backup and a restore, and outlives the kill of every member's store.
expect_named_cluster_works() {
  start_named_cluster
  expect_equal "$(ctl 0 put k v)" OK
  expect_equal "$(ctl 2 get k --print-value-only)" v
  expect_status 0 ctl 1 snapshot save /backup.db
  expect_status 0 in_root root bulkheadctl snapshot restore /backup.db --data-dir /restored
  kill -KILL "$(daemon_pid 0 apply)" "$(daemon_pid 1 apply)" "$(daemon_pid 2 apply)"
  eventually ctl 1 get k --print-value-only >value
  expect_equal "$(cat value)" v
}

# daemon_pid NUMBER COMPONENT
daemon_pid() { pgrep -P "${MEMBER_PIDS[$1]}" -f "bulkhead-$2"; }
