#!/usr/bin/env bash
# The cross-built programs, under qemu-user. Usage: arm64_test.sh NAME
# shellcheck source=tests/packaging/portable/harness.sh
source "$(dirname "$0")/harness.sh"
# shellcheck source=tests/packaging/portable/named_cluster.sh
source "$ROOT/tests/packaging/portable/named_cluster.sh"

ARCH=arm64

# Lets the kernel start ARM64 programs, in a user namespace only. That needs Linux 6.7.
emulate() {
  isolate --map-root-user
  [[ $HOST_ARCH != arm64 ]] || return 0
  mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
  cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
}

test_unit_tests_pass() {
  [[ -n ${BULKHEAD_ISOLATED:-} ]] || build_static arm64 ON unit_tests
  emulate
  # Under emulation, /proc shows the host's numbers for system calls.
  local except=()
  [[ $HOST_ARCH == arm64 ]] || except=(-E '^Activity\.TellsADeadlockedProcess')
  ctest --test-dir "$(build_dir "$(preset_of arm64)")" -L unit --output-on-failure --no-tests=error \
    --parallel "$(nproc)" "${except[@]}" | tail -n 100
}

test_tarball_runs_a_tls_cluster_in_a_bare_root() {
  package tar >/dev/null
  emulate
  expect_named_cluster_works
}

test_every_package_is_for_arm64() {
  install_packages lintian rpm
  expect_equal "$(dpkg-deb --field "$(package deb)" Architecture)" arm64
  expect_status 0 lintian --fail-on error "$(package deb)"
  expect_equal "$(rpm --dbpath "$WORK/rpm" -q --queryformat '%{ARCH}' "$(package rpm)")" aarch64
  tar -xf "$(package image)"
  expect_text "$(grep -l '"rootfs"' blobs/sha256/*)" '"architecture":"arm64"'
  # RHEL 8 has pages of 64 KiB on ARM64, and cannot load a program that is aligned to less.
  unpack_tarball unpacked
  expect_equal "$(readelf -lW unpacked/bin/bulkhead{,ctl,-apply} | awk '$1 == "LOAD" { print $NF }' | sort -u)" 0x10000
}

"test_$1"
