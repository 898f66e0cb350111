#!/usr/bin/env bash
# The OCI image, as kubeadm's static pod and as the StatefulSet. Usage: image_test.sh NAME
# shellcheck source=tests/packaging/portable/harness.sh
source "$(dirname "$0")/harness.sh"
# shellcheck source=tests/packaging/portable/pods.sh
source "$ROOT/tests/packaging/portable/pods.sh"

MANIFESTS=$ROOT/tools/packaging/kubernetes

# Starts etcd's pod and kube-apiserver as kubeadm describes them, with only the folders changed.
start_control_plane() {
  local phase command
  ip address add 192.0.2.1/32 dev lo
  {
    sed "s|^etcd:|certificatesDir: $WORK/pki\nkubernetesVersion: v$KUBERNETES_VERSION.0\n&|
      s|^  local:|&\n    dataDir: $WORK/data|" "$MANIFESTS/kubeadm.yaml"
    printf '%s\n' --- 'apiVersion: kubeadm.k8s.io/v1beta4' 'kind: InitConfiguration' \
      'localAPIEndpoint: {advertiseAddress: 192.0.2.1}' \
      "nodeRegistration: {name: node1, criSocket: 'unix://$WORK/none.sock'}"
  } >kubeadm.yaml
  # kubeadm writes to /etc/kubernetes, so let that land in the test's own folder.
  mkdir etc etc.work
  mount -t overlay none -o "lowerdir=/etc,upperdir=$WORK/etc,workdir=$WORK/etc.work" /etc
  for phase in 'certs all' 'kubeconfig super-admin' 'etcd local' 'control-plane apiserver'; do
    # shellcheck disable=SC2086  # A phase is several words.
    expect_status 0 kubeadm init phase $phase --config kubeadm.yaml
  done
  export KUBECONFIG=/etc/kubernetes/super-admin.conf KUBECACHEDIR=$WORK/kube
  as_json /etc/kubernetes/manifests/etcd.yaml >etcd.json
  expect_equal "$(jq -r '.spec.containers[0].image' etcd.json)" "$IMAGE"
  start_pod etcd '{"paths": {}}'
  expect_probes_pass etcd
  mapfile -t command < <(as_json /etc/kubernetes/manifests/kube-apiserver.yaml | jq -r '.spec.containers[0].command[]')
  start_member apiserver "$WORK/apiserver.log" "${command[@]}"
  eventually kubectl get --raw /readyz &>/dev/null
}

has_greeting() { [[ $(kubectl get configmap greeting -o 'jsonpath={.data.text}' 2>/dev/null) == "$1" ]]; }

test_serves_kube_apiserver_as_kubeadms_static_pod() {
  local pki=$WORK/pki/etcd
  prepare_pods
  isolate
  unpack_image
  start_control_plane
  expect_status 0 kubectl create configmap greeting --from-literal text=hello
  expect_status 0 in_pod etcd etcdctl --endpoints https://127.0.0.1:2379 --cacert "$pki/ca.crt" \
    --cert "$pki/healthcheck-client.crt" --key "$pki/healthcheck-client.key" snapshot save "$WORK/data/backup.db"
  expect_status 0 in_pod etcd etcdutl snapshot status "$WORK/data/backup.db"
  expect_status 0 in_pod etcd etcdutl snapshot restore "$WORK/data/backup.db" --data-dir "$WORK/data/restored"
  expect_status 0 in_pod etcd /usr/local/bin/etcd --version
  expect_text "$WORK/out" '^etcd Version: 3\.7'

  stop_pod etcd KILL 137
  start_pod etcd '{"paths": {}}'
  expect_probes_pass etcd
  eventually has_greeting hello
  expect_status 0 kubectl create --dry-run=server --validate=strict --warnings-as-errors -f "$MANIFESTS/statefulset.yaml"
  stop_pod etcd TERM 0
  stop_members KILL # Without its store, the API server would take a minute to stop.
}

# start_replica NUMBER
start_replica() {
  start_pod "bulkhead-$1" "$(jq -n --arg name "bulkhead-$1" --arg work "$WORK" '{
    fields: {"metadata.name": $name, "metadata.namespace": "default"}, network: "/run/netns/\($name)",
    paths: {data: "\($work)/volume-\($name)", "/etc/hosts": "\($work)/hosts"}}')"
}

test_runs_as_the_statefulset() {
  local i pod
  prepare_pods
  isolate
  unpack_image
  mount -t tmpfs none /run
  ip link add pods up type bridge
  ip address add 192.0.2.1/24 dev pods
  for i in 0 1 2; do
    pod=bulkhead-$i
    as_json "$MANIFESTS/statefulset.yaml" | jq 'select(.kind == "StatefulSet").spec.template' >"$pod.json"
    expect_equal "$(jq -r '.spec.containers[0].image' "$pod.json")" "$IMAGE"
    install -d -m 2770 -g "$(jq .spec.securityContext.fsGroup "$pod.json")" "volume-$pod"
    echo "192.0.2.1$i $pod.bulkhead-peers $pod.bulkhead-peers.default.svc" >>hosts
    ip netns add "$pod"
    ip link add "pod$i" up master pods type veth peer eth0 netns "$pod"
    printf '%s\n' 'link set lo up' 'link set eth0 up' "address add 192.0.2.1$i/24 dev eth0" | ip -n "$pod" -batch -
  done
  for i in 0 1 2; do start_replica $i; done
  for i in 0 1 2; do expect_probes_pass "bulkhead-$i" "192.0.2.1$i"; done

  for i in 2 1 0; do # A rolling update.
    stop_pod "bulkhead-$i" TERM 0
    expect_equal "$(in_pod "bulkhead-$(((i + 1) % 3))" etcdctl --command-timeout 30s put k "$i")" OK
    start_replica $i
    expect_probes_pass "bulkhead-$i" "192.0.2.1$i"
    expect_equal "$(in_pod "bulkhead-$i" etcdctl get k --print-value-only)" "$i"
  done
  expect_status 0 in_pod bulkhead-0 etcdctl endpoint health --cluster
  expect_equal "$(stat -c %u volume-bulkhead-0/data/member)" 65532
}

test_default_command_works_as_any_user() {
  prepare_pods
  isolate
  unpack_image
  mkdir plain
  jq --arg root "$WORK/image/rootfs" '.root.path = $root | .process.terminal = false
    | .process.user = {uid: 12345, gid: 54321} | del(.process.rlimits, .linux.resources)' image/config.json >plain/config.json
  start_member plain "$WORK/plain.log" "${CRUN[@]}" run --bundle plain plain
  eventually has_logged_ready 0
  expect_equal "$(in_pod plain etcdctl put k v)" OK
  stop_pod plain TERM 0
}

"test_$1"
