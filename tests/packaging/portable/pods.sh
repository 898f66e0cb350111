# shellcheck shell=bash
# Runs the image as a kubelet would, under crun. Source it after harness.sh.

CRUN=(crun --root "$WORK/crun" --cgroup-manager=disabled)

prepare_pods() {
  install_packages crun umoci
  install_kubernetes
  package image >/dev/null
}

# Call it once the test is isolated. It sets IMAGE to the image's name.
unpack_image() {
  mkdir layout
  tar -C layout -xf "$(package image)"
  # shellcheck disable=SC2034  # For the caller.
  IMAGE=$(jq -r '.manifests[0].annotations["org.opencontainers.image.ref.name"]' layout/index.json)
  jq '.manifests[0].annotations["org.opencontainers.image.ref.name"] = "it"' layout/index.json >index.json
  mv index.json layout
  expect_status 0 umoci unpack --image layout:it image
  # crun refuses a host that mixes both kinds of cgroup.
  mount -t cgroup2 none /sys/fs/cgroup
}

# as_json FILE
as_json() { kubectl patch --local --type=merge -p '{}' -f "$1" -o json; }

# start_pod NAME HOST
# NAME.json is the pod. HOST is the JSON that pod.jq calls $host, without `root`.
start_pod() {
  mkdir -p "$1"
  jq --slurpfile pod "$1.json" --argjson host "$(jq --arg root "$WORK/image/rootfs" '.root = $root' <<<"$2")" \
    -f "$ROOT/tests/packaging/portable/pod.jq" image/config.json >"$1/config.json"
  start_member "$1" "$WORK/$1.log" "${CRUN[@]}" run --bundle "$1" "$1"
}

# stop_pod NAME SIGNAL STATUS
stop_pod() {
  local i status=0
  for i in "${!MEMBER_NAMES[@]}"; do [[ ${MEMBER_NAMES[i]} != "$1" ]] || break; done
  "${CRUN[@]}" kill "$1" "$2"
  wait "${MEMBER_PIDS[i]}" || status=$?
  expect_equal "$status" "$3"
  unset "MEMBER_PIDS[i]" "MEMBER_NAMES[i]" "MEMBER_LOGS[i]"
}

# in_pod NAME COMMAND...
in_pod() { "${CRUN[@]}" exec "$@"; }

# expect_probes_pass NAME [ADDRESS]
expect_probes_pass() {
  local kind url
  for kind in startup liveness readiness; do
    url=$(jq -er --arg kind "${kind}Probe" --arg address "${2:-}" '.spec.containers[0] | .[$kind].httpGet as $get
      | "http://\($get.host // $address):\(.ports[] | select(.name == $get.port).containerPort)\($get.path)"' "$1.json")
    eventually curl --noproxy '*' --silent --fail --output /dev/null "$url"
  done
}
