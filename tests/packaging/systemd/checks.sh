#!/usr/bin/env bash
# Runs as root inside the guest that tests/packaging/systemd/run makes, and nowhere else: it installs packages
# and starts services. Each check begins and ends with the package not installed.
#
# Usage: checks.sh [CHECK...]
set -euo pipefail
export ETCDCTL_API=3 DEBIAN_FRONTEND=noninteractive
export SYSTEMD_PAGER='' SYSTEMD_COLORS=0
COMPONENTS=(raft wal apply api)
SETTINGS=/etc/default/bulkhead

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

expect_equal() { [[ $1 == "$2" ]] || fail "line ${BASH_LINENO[0]} got '$1', expected '$2'"; }
expect_match() { [[ $1 =~ $2 ]] || fail "line ${BASH_LINENO[0]} found no '$2' in '$1'"; }

eventually() {
  local deadline=$((SECONDS + 180))
  until "$@"; do
    ((SECONDS < deadline)) || fail "never true: $*"
    sleep 0.5
  done
}

# etcdctl 3.4 reads its variable for the second of these too late.
etcdctl() { command etcdctl --dial-timeout 60s --command-timeout 60s "$@"; }

# property NAME [UNIT]
property() { systemctl show --value -p "$1" "${2:-bulkhead}"; }
# group COMPONENT [UNIT]
group() { echo "/sys/fs/cgroup$(property ControlGroup "${2:-bulkhead}")/$1"; }
pid_of() { sed 1q "$(group "$@")/cgroup.procs"; }
# limit COMPONENT FILE [UNIT]
limit() { sed 's/^default //; q' "$(group "$1" "${3:-bulkhead}")/$2"; }
nice_of() { cut -d ' ' -f 19 "/proc/$(pid_of "$1")/stat"; }
status_field() { sed -n "s/^$2:\s*//p" "/proc/$1/status"; }
value_of() { etcdctl get --print-value-only "$@"; }
journal() { journalctl --sync && journalctl -o cat "_SYSTEMD_INVOCATION_ID=$(property InvocationID)"; }
has_restarted() { [[ $(property NRestarts) == "$1" && $(property SubState) == running ]]; }
status_says() { [[ $(property StatusText) =~ $1 ]]; }

# drop_in UNIT NAME <TEXT
drop_in() {
  mkdir -p "/etc/systemd/system/$1.service.d"
  cat >"/etc/systemd/system/$1.service.d/$2.conf"
  systemctl daemon-reload
}

install_package() { dpkg -i "/test/$1.deb" >/tmp/dpkg.log 2>&1 || fail "$(cat /tmp/dpkg.log)"; }

# runs_installed_programs UNIT
runs_installed_programs() {
  local name
  [[ /proc/$(property MainPID "$1")/exe -ef /usr/bin/bulkhead ]] || return 1
  for name in "${COMPONENTS[@]}"; do
    [[ /proc/$(pid_of "$name" "$1")/exe -ef /usr/bin/bulkhead-$name ]] || return 1
  done
}

check_start_and_priorities() {
  local name main
  install_package bulkhead
  expect_equal "$(property ActiveState)" inactive
  systemctl start bulkhead
  expect_equal "$(etcdctl put k v)" OK
  expect_equal "$(property StatusText)" 'Member "guest" is serving'
  main=$(property MainPID)
  expect_equal "$(pid_of supervisor) $(stat -c %U "/proc/$main")" "$main bulkhead"
  for name in "${COMPONENTS[@]}"; do
    echo "$name $(nice_of "$name") $(cat "/proc/$(pid_of "$name")/oom_score_adj")" \
      "$(limit "$name" cpu.weight) $(limit "$name" io.weight) $(limit "$name" memory.max)"
    expect_equal "$(status_field "$(pid_of "$name")" CapPrm)" 0000000000000000
  done >/tmp/priorities
  expect_equal "$(paste -sd , /tmp/priorities)" \
    'raft -5 -900 300 300 max,wal -5 -900 300 300 max,apply 0 -800 100 100 max,api 0 -800 100 100 max'
  expect_equal "$(ionice -p "$(pid_of wal)")" 'best-effort: prio 0'
  expect_equal "$(journal | grep -c 'cannot set')" 0
  expect_equal "$(find /var/lib/bulkhead -perm /077)" ''

  cat >>$SETTINGS <<END
ETCD_RAFT_NICE=-12
ETCD_RAFT_CPUS=1
ETCD_RAFT_CPU_WEIGHT=900
ETCD_WAL_IO_WEIGHT=800
ETCD_APPLY_MEMORY_MAX=512M
ETCD_APPLY_NICE=3
ETCD_API_OOM_SCORE_ADJ=-850
END
  local apply
  apply=$(pid_of apply)
  systemctl reload bulkhead
  expect_equal "$(nice_of raft) $(nice_of apply) $(status_field "$(pid_of raft)" Cpus_allowed_list)" '-12 3 1'
  expect_equal "$(limit raft cpu.weight) $(limit wal io.weight) $(limit apply memory.max)" '900 800 536870912'
  expect_equal "$(cat "/proc/$(pid_of api)/oom_score_adj") $(pid_of apply)" "-850 $apply"
  expect_match "$(bulkheadctl component list --data-dir /var/lib/bulkhead/default)" '-12.*900'

  echo ETCD_WAL_NICE=soon >>$SETTINGS
  ! systemctl reload bulkhead 2>/dev/null || fail "a reload of bad settings succeeded"
  eventually status_says 'is serving; the last reload failed'
  cp /usr/share/bulkhead/default/bulkhead $SETTINGS
  systemctl reload bulkhead
  expect_equal "$(nice_of raft) $(nice_of apply) $(limit raft cpu.weight) $(limit apply memory.max)" '-5 0 300 max'
  expect_equal "$(property MainPID) $(property StatusText)" "$main Member \"guest\" is serving"

  drop_in bulkhead realtime-io </usr/share/bulkhead/drop-ins/realtime-io.conf
  systemctl restart bulkhead
  expect_equal "$(ionice -p "$(pid_of wal)") $(limit wal io.weight)" 'realtime: prio 0 300'
  expect_equal "$(status_field "$(pid_of wal)" CapPrm) $(value_of k)" '0000000000000000 v'
  systemctl stop bulkhead
  expect_equal "$(property ActiveState) $(property Result)" 'inactive success'
  systemd-analyze security bulkhead | tail -n 1
}

check_failures() {
  local api
  install_package bulkhead
  drop_in bulkhead watchdog <<<$'[Service]\nWatchdogSec=15s'
  systemctl start bulkhead
  etcdctl put k v >/dev/null
  kill -KILL "$(pid_of apply)"
  eventually status_says 'daemon deaths: 1 \(apply'
  eventually etcdctl get k >/dev/null
  expect_equal "$(value_of k)" v

  # Past its limit, a front end dies alone.
  api=$(group api)
  echo 0 >"$api/memory.max"
  eventually grep -q '^oom_kill [1-9]' "$api/memory.events"
  systemctl reload bulkhead
  eventually etcdctl put k w >/dev/null
  sleep 16
  expect_equal "$(property NRestarts)" 0

  kill -KILL "$(property MainPID)"
  eventually has_restarted 1
  expect_equal "$(value_of k) $(limit raft cpu.weight)" 'w 300'

  kill -STOP "$(property MainPID)"
  eventually has_restarted 2
  expect_match "$(journalctl --sync && journalctl -o cat -u bulkhead)" 'Watchdog timeout'
  expect_equal "$(value_of k) $(limit raft cpu.weight)" 'w 300'
}

# write_until_told ENDPOINT
write_until_told() {
  local count=0
  until [[ -e /tmp/enough ]]; do etcdctl --endpoints "$1" put count $((++count)) >/dev/null; done
  echo $count >/tmp/count
}

check_three_members_and_an_upgrade() {
  local i units=(bulkhead@m{1,2,3}) mains writer
  install_package bulkhead
  for i in 1 2 3; do
    cat >/etc/bulkhead/m$i.env <<END
ETCD_LISTEN_CLIENT_URLS=http://127.0.0.1:${i}2379
ETCD_ADVERTISE_CLIENT_URLS=http://127.0.0.1:${i}2379
ETCD_LISTEN_PEER_URLS=http://127.0.0.1:${i}2380
ETCD_INITIAL_ADVERTISE_PEER_URLS=http://127.0.0.1:${i}2380
ETCD_INITIAL_CLUSTER=m1=http://127.0.0.1:12380,m2=http://127.0.0.1:22380,m3=http://127.0.0.1:32380
ETCD_APPLY_CPU_WEIGHT=${i}0
ETCD_HEARTBEAT_INTERVAL=1000
ETCD_ELECTION_TIMEOUT=10000
END
  done
  systemctl start "${units[@]}"
  mains=$(systemctl show -p MainPID "${units[@]}")
  echo '# kept' >>$SETTINGS

  write_until_told 127.0.0.1:22379 &
  writer=$!
  install_package bulkhead-next
  touch /tmp/enough
  wait $writer || fail "a write failed during the upgrade"
  echo "$(cat /tmp/count) writes during the upgrade"
  expect_equal "$(systemctl show -p MainPID "${units[@]}")" "$mains"
  expect_equal "$(tail -n 1 $SETTINGS) $(property ActiveState)" '# kept inactive'
  for i in 1 2 3; do
    runs_installed_programs bulkhead@m$i || fail "m$i runs an old program: $(cat /tmp/dpkg.log)"
    expect_equal "$(limit apply cpu.weight bulkhead@m$i) $(limit raft io.weight bulkhead@m$i)" "${i}0 300"
    expect_equal "$(property StatusText bulkhead@m$i)" "Member \"m$i\" is serving"
    expect_equal "$(value_of --endpoints 127.0.0.1:${i}2379 count)" "$(cat /tmp/count)"
  done

  dpkg --remove bulkhead >/dev/null
  expect_equal "$(pgrep -c bulkhead) $(tail -n 1 $SETTINGS)" '0 # kept'
  dpkg --purge bulkhead >/dev/null
  [[ ! -e $SETTINGS && -d /var/lib/bulkhead/m1/member ]] || fail "a purge must take the settings and leave the data"
}

check_log_on_another_disk() {
  install_package bulkhead
  install -d -o bulkhead -g bulkhead -m 700 /mnt/wal/bulkhead
  echo ETCD_WAL_DIR=/mnt/wal/bulkhead >>$SETTINGS
  ! systemctl start bulkhead 2>/dev/null || fail "the unit may write outside its directories"
  expect_match "$(journalctl --sync && journalctl -o cat -u bulkhead)" '/mnt/wal/bulkhead.*Read-only file system'
  drop_in bulkhead other-disk </usr/share/bulkhead/drop-ins/other-disk.conf
  systemctl start bulkhead
  expect_equal "$(etcdctl put k v)" OK
  compgen -G '/mnt/wal/bulkhead/*.seg' >/dev/null || fail "no log on the other disk"
}

has_backups() { [[ $(find /var/backups/bulkhead -name 'bulkhead-*.db' -newer /tmp/before | wc -l) == "$1" ]]; }

check_backup_timer() {
  local saved
  install_package bulkhead
  systemctl start bulkhead
  etcdctl put k v >/dev/null
  echo BACKUP_KEEP=2 >>/etc/default/bulkhead-backup
  systemctl start bulkhead-backup
  saved=$(ls /var/backups/bulkhead)
  touch /tmp/before
  mkdir /etc/systemd/system/bulkhead-backup.timer.d
  printf '[Timer]\nOnCalendar=*:*:0/5\nAccuracySec=1s\nRandomizedDelaySec=0\n' >/etc/systemd/system/bulkhead-backup.timer.d/often.conf
  systemctl daemon-reload
  systemctl enable --quiet --now bulkhead-backup.timer
  eventually test ! -e "/var/backups/bulkhead/$saved"
  systemctl stop bulkhead-backup.timer
  systemctl start bulkhead-backup
  has_backups 2 || fail "kept: $(ls -A /var/backups/bulkhead)"
  expect_equal "$(stat -c '%U %a' /var/backups/bulkhead/* | sort -u)" 'bulkhead 600'

  saved=$(ls -A /var/backups/bulkhead)
  systemctl stop bulkhead
  ! systemctl start bulkhead-backup 2>/dev/null || fail "a backup of a stopped member succeeded"
  expect_equal "$(ls -A /var/backups/bulkhead)" "$saved"
}

archive_has() { bulkheadctl archive status /var/lib/bulkhead-archive 2>&1 | grep -q "to $1\$"; }

check_archive_and_audit() {
  install_package bulkhead
  echo ETCD_AUDIT_LOG=/var/log/bulkhead/audit.log >>$SETTINGS
  systemctl start bulkhead bulkhead-archive
  etcdctl put k v >/dev/null
  eventually archive_has 2
  systemctl kill --signal=KILL bulkhead-archive
  etcdctl del k >/dev/null
  eventually archive_has 3
  eventually grep -q DeleteRange /var/log/bulkhead/audit.log
  expect_equal "$(stat -c '%U %a' /var/lib/bulkhead-archive/*.bha | sort -u)" 'bulkhead 600'
  bulkheadctl undelete k --rev 2 --archive /var/lib/bulkhead-archive --yes >/dev/null
  expect_equal "$(value_of k)" v
}

# A host on which Debian's etcd was set up with private files, TLS and a log elsewhere.
check_in_the_place_of_etcd() {
  local tls=(--endpoints https://127.0.0.1:2379 --cacert /etc/etcd/server.crt)
  install -d -m 700 /etc/etcd /srv/wal
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=etcd \
    -addext subjectAltName=IP:127.0.0.1 -keyout /etc/etcd/server.key -out /etc/etcd/server.crt 2>/dev/null
  install_package etcd-server
  systemctl stop etcd
  rm -rf /var/lib/etcd/default
  chown -R etcd:etcd /etc/etcd /srv/wal
  chmod 600 /etc/default/etcd
  cat >>/etc/default/etcd <<END
ETCD_NAME="moved"
ETCD_WAL_DIR='/srv/wal/etcd'
ETCD_LISTEN_CLIENT_URLS="https://127.0.0.1:2379"
ETCD_ADVERTISE_CLIENT_URLS="https://127.0.0.1:2379"
ETCD_CERT_FILE=/etc/etcd/server.crt
DAEMON_ARGS="--key-file /etc/etcd/server.key"
END
  systemctl start etcd
  etcdctl "${tls[@]}" put k from-etcd >/dev/null || fail "etcd itself does not serve"

  install_package bulkhead
  expect_match "$(cat /tmp/dpkg.log)" "take etcd's place"
  expect_equal "$(property ActiveState etcd)" active
  systemctl start bulkhead
  expect_equal "$(property ActiveState etcd) $(stat -c %U "/proc/$(property MainPID)")" 'inactive etcd'
  expect_equal "$(property StatusText)" 'Member "moved" is serving'
  expect_equal "$(value_of "${tls[@]}" k) $(limit raft cpu.weight)" 'from-etcd 300'
  echo ETCD_RAFT_CPU_WEIGHT=700 >>$SETTINGS
  systemctl reload bulkhead
  expect_equal "$(etcdctl "${tls[@]}" put k v) $(limit raft cpu.weight)" 'OK 700'

  cp /etc/etcd/server.crt /etc/etcd/ca.crt
  cp /etc/etcd/server.crt /etc/etcd/client.crt
  cp /etc/etcd/server.key /etc/etcd/client.key
  drop_in bulkhead-backup backup-keys </usr/share/bulkhead/drop-ins/backup-keys.conf
  echo ETCDCTL_ENDPOINTS=https://127.0.0.1:2379 >>/etc/default/bulkhead-backup
  systemctl start bulkhead-backup
  compgen -G '/var/backups/bulkhead/*.db' >/dev/null || fail "no backup over TLS"
}

clean_up() {
  dpkg --purge bulkhead etcd-server &>/dev/null
  rm -rf /var/lib/{bulkhead,bulkhead-archive,etcd} /var/backups/bulkhead /etc/bulkhead /etc/systemd/system/bulkhead*
  systemctl daemon-reload
  systemctl reset-failed
}

[[ -f /test/bulkhead.deb ]] || { echo "This is for the guest; see scripts/test --systemd." && exit 1; }
(($#)) || set -- start_and_priorities failures three_members_and_an_upgrade log_on_another_disk \
  backup_timer archive_and_audit in_the_place_of_etcd
echo "$(systemctl --version | sed 1q), Linux $(uname -r), $(stat -fc %T /sys/fs/cgroup)"
# An emulated guest on a busy host can take many seconds to load a program.
systemctl set-environment ETCD_DAEMON_HANG_TIMEOUT=2m ETCD_UPGRADE_TIMEOUT=3m
failed=0
for check; do
  SECONDS=0
  set +e
  (
    set -eE
    trap '((BASH_SUBSHELL > 1)) || echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR
    "check_$check"
  )
  status=$?
  if ((status != 0)); then
    failed=1
    journalctl -o cat -n 40 -u 'bulkhead*' -u etcd | cut -c -300
  fi
  echo "$check: status $status after $SECONDS s"
  clean_up
done
((failed)) || echo "all checks passed"
