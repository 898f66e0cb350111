# Does a kubelet's part: turns a pod's first container into a runtime's config.json. The input is
# the config that the image gives. $host says what a kubelet would know: the pod's `fields`, its
# `network` namespace, and the host's `paths` for its claims and for files such as /etc/hosts.
$pod[0].spec as $spec
| $spec.containers[0] as $container
| (($spec.securityContext // {}) + ($container.securityContext // {})) as $security
| ([$container.env[]? | {(.name): (.value // $host.fields[.valueFrom.fieldRef.fieldPath])}] | add // {}) as $env
| def expand: gsub("\\$\\((?<name>[A-Z_]+)\\)"; $env[.name]);
  def bind($from; $to): {source: $from, destination: $to, type: "bind", options: ["rbind"]};
  def source($name): first(($spec.volumes[]? | select(.name == $name) | .hostPath.path // empty), $host.paths[$name]);
.process.terminal = false
| .process.args = [$container.command[], $container.args[]? | expand]
| .process.env += [$env | to_entries[] | "\(.key)=\(.value)"]
| .process.user = {uid: ($security.runAsUser // 0), gid: ($security.runAsGroup // 0),
                   additionalGids: [$security.fsGroup // empty]}
| .process.capabilities = {}
| del(.process.rlimits, .linux.resources)
| .root = {path: $host.root, readonly: true}
| .mounts |= map(select(.type != "cgroup"))
| .mounts += [($container.volumeMounts[]? | bind(source(.name); .mountPath)),
              ($host.paths | to_entries[] | select(.key | startswith("/")) | bind(.value; .key))]
| .linux.namespaces |= map(select(.type != "network" and .type != "cgroup"))
| if $spec.hostNetwork then . else .linux.namespaces += [{type: "network", path: $host.network}] end
# RHEL 8's kernel is 4.18, and has none of these calls.
| .linux.seccomp = {defaultAction: "SCMP_ACT_ALLOW", syscalls: [{action: "SCMP_ACT_ERRNO", errnoRet: 38, names: [
    "clone3", "close_range", "epoll_pwait2", "faccessat2", "futex_waitv", "io_uring_setup", "openat2",
    "pidfd_getfd", "pidfd_open", "pidfd_send_signal", "process_madvise"]}]}
