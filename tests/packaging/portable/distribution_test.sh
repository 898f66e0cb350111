#!/usr/bin/env bash
# The packages in Debian 12 and 13, without a running systemd; tests/packaging/systemd has that.
# Usage: distribution_test.sh NAME
# shellcheck source=tests/packaging/portable/harness.sh
source "$(dirname "$0")/harness.sh"
# shellcheck source=tests/packaging/portable/named_cluster.sh
source "$ROOT/tests/packaging/portable/named_cluster.sh"

test_tarball_runs_a_tls_cluster_in_debian_13() {
  local debian
  debian=$(debian_root trixie)
  package tar >/dev/null
  isolate
  cp -a "$debian" root
  expect_named_cluster_works
}

test_lintian_finds_no_error() {
  install_packages lintian
  expect_status 0 lintian --fail-on error --tag-display-limit 0 \
    "$(package deb)" "$(package deb dev)" "$(package deb dbg)"
}

# as_member SCRIPT
# Runs the script in the root, beside a member that runs as the package's user on its directory.
as_member() {
  # shellcheck disable=SC2016  # The inner shell expands it.
  unshare --net sh -c 'ip link set lo up && exec "$@"' - "${IN_ROOT[@]}" root bash -ec '
    setpriv --reuid bulkhead --regid bulkhead --clear-groups --pdeathsig KILL bulkhead \
      --data-dir /var/lib/bulkhead/default --environment-file /etc/default/bulkhead 2>>/member.log &
    export ETCDCTL_DIAL_TIMEOUT=60s ETCDCTL_COMMAND_TIMEOUT=60s
    eval "$0"
    kill $! && wait' "$1"
}

# expect_life_cycle INSTALL UPGRADE REMOVE
# Each is a command line for the root.
expect_life_cycle() {
  local program
  expect_status 0 in_root root sh -c "$1"
  expect_equal "$(stat -c %a root/etc/default/bulkhead{,-backup} | xargs)" '644 600'
  expect_text root/usr/lib/systemd/system/bulkhead.service '^ExecStart=/usr/bin/bulkhead '
  for program in root/usr/bin/bulkhead*; do
    expect_status 0 zgrep -q '^\.SH NAME' "root/usr/share/man/man1/${program##*/}.1.gz"
  done
  in_root root install -d -o bulkhead -m 700 /var/lib/bulkhead # As systemd would.
  echo ETCD_NAME=edited >>root/etc/default/bulkhead
  expect_equal "$(as_member 'bulkheadctl put k v')" OK

  expect_status 0 in_root root sh -c "$2"
  expect_text root/etc/default/bulkhead '^ETCD_NAME=edited'
  expect_equal "$(as_member 'bulkheadctl get k --print-value-only')" v

  expect_status 0 in_root root sh -c "$3"
  expect_equal "$(find root/usr -name 'bulkhead*' ! -type d)" ''
  [[ -d root/var/lib/bulkhead/default/member ]] || die "removal took the data"
}

expect_deb_works() {
  copy_debian "$1" root
  cp "$(package deb)" root/this.deb
  cp "$(package deb dbg)" root/symbols.deb
  dpkg-deb --raw-extract root/this.deb next
  sed -i '/^Version:/s/$/+next/' next/DEBIAN/control
  dpkg-deb -Znone --build next root/next.deb >/dev/null
  expect_life_cycle 'apt-get -y --no-install-recommends install /this.deb /symbols.deb' \
    'apt-get -y install /next.deb && dpkg-query -W bulkhead | grep +next' 'apt-get -y remove bulkhead'
  expect_text root/etc/default/bulkhead '^ETCD_NAME=edited'
  expect_status 0 in_root root apt-get -y purge bulkhead
  [[ ! -e root/etc/default/bulkhead && -d root/var/lib/bulkhead/default ]] || die "the purge went wrong"
}

test_deb_installs_upgrades_and_goes_in_debian_12() { expect_deb_works bookworm; }

test_deb_installs_upgrades_and_goes_in_debian_13() { expect_deb_works trixie; }

# Debian's rpm runs the same scripts as RHEL's would, but knows of none of the system's packages.
test_rpm_installs_upgrades_and_goes() {
  copy_debian trixie root rpm systemd
  cp "$(package rpm)" root/this.rpm
  cp "$PACKAGES"/development/*."$(machine_of "$ARCH")".rpm root
  expect_status 0 in_root root rpm -q --requires /this.rpm
  ! grep '\.so' "$WORK/out" || die "the package needs a shared library"
  expect_life_cycle 'rpm -i --nodeps /*.rpm' 'rpm -U --nodeps --replacepkgs /this.rpm' \
    'rpm -e bulkhead bulkhead-devel bulkhead-debuginfo'
  expect_text root/etc/default/bulkhead.rpmsave '^ETCD_NAME=edited'
}

"test_$1"
