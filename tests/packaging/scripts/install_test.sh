#!/usr/bin/env bash
# `cmake --install` and the units, as far as they go without a running systemd. The packages are
# tested in tests/packaging/portable and tests/packaging/systemd. Usage: install_test.sh NAME
# shellcheck source=tests/packaging/scripts/harness.sh
source "$(dirname "$0")/harness.sh"
cd "$WORK"

# expect_cluster PROGRAM PREFIX
# Three members run, and every one of their processes comes from under PREFIX.
expect_cluster() {
  local pid
  start_cluster "$1" 3 "$WORK/cluster"
  expect_equal "$(etcdctl_at "${ENDPOINTS%%,*}" put k v)" OK
  expect_equal "$(etcdctl_at "${ENDPOINTS##*,}" get k --print-value-only)" v
  for pid in "${MEMBER_PIDS[0]}" $(pgrep -P "${MEMBER_PIDS[0]}"); do
    realpath --relative-base="$2" "/proc/$pid/exe"
    ! grep -F "$BIN_DIR" "/proc/$pid/maps" || die "an installed program uses the build tree"
  done | LC_ALL=C sort >"$WORK/programs"
  expect_equal "$(xargs <"$WORK/programs")" "$(echo bin/bulkhead{,-api,-apply,-raft,-wal})"
}

# expect_valid_units UNIT...
# It exits with 0 after most mistakes, such as an unknown key, so anything said of our units counts.
expect_valid_units() {
  expect_status 0 systemd-analyze verify --man=no "$@"
  ! grep -i bulkhead "$WORK/out" "$WORK/err" || die "systemd-analyze has complaints"
}

test_install_to_any_prefix_has_valid_units() {
  local prefix="$WORK/any prefix" units file unit
  units=$prefix/lib/systemd/system
  expect_status 0 cmake --install "$BIN_DIR/.." --prefix "$prefix"
  # Every program of the product, and none of the tests' or the benchmarks' fixtures.
  for file in "$BIN_DIR"/bulkhead*; do
    [[ $file == */bulkhead-floor || -x $prefix/bin/${file##*/} ]] || die "${file##*/} is not installed"
    [[ $file == */bulkhead-floor || -s $prefix/share/man/man1/${file##*/}.1.gz ]] || die "${file##*/} has no man page"
  done
  expect_equal "$(find "$prefix" -name '*_test' -o -name simulate -o -name bulkhead-floor)" ''
  expect_cluster "$prefix/bin/bulkhead" "$prefix"

  expect_text "$units/bulkhead.service" "^ExecStart=\"$prefix/bin/bulkhead\" "
  expect_valid_units "$units"/bulkhead{.service,@m1.service,-backup.service,-backup.timer}
  for file in "$prefix"/share/bulkhead/drop-ins/*.conf; do
    unit=$(sed -n '1s|^# For /etc/systemd/system/\([^/]*\)\.d/.*|\1|p' "$file")
    install -D "$file" "$units/$unit.d/${file##*/}"
  done
  chmod -R a-x+X "$units"
  expect_valid_units "$units"/bulkhead{,-backup}.service
}

# scripts/package builds only that target, while this tree has everything.
test_product_target_builds_all_that_is_installed() {
  local build
  build=$(realpath "$BIN_DIR/..")
  ninja -C "$build" -t graph product | cut -d '"' -f 4 | sort -u >built
  ninja -C "$build" -t targets all | sed 's/: [^:]*$//' | sort >buildable
  find "$build" -name cmake_install.cmake -exec cat {} + | tr '"' '\n' | grep -F "$build/" |
    cut -c "$((${#build} + 2))-" | sort -u | comm -12 - buildable >installed
  expect_text installed '^manual/bulkhead\.1\.gz$'
  expect_equal "$(comm -23 installed built)" ''
}

test_template_is_as_hardened_as_the_plain_unit() {
  local unit
  for unit in bulkhead bulkhead@; do sed -n '/^User=/,$p' "$ROOT/systemd/$unit.service" >"$unit"; done
  expect_equal "$(cat bulkhead@)" "$(cat bulkhead)"
  expect_status 0 systemd-analyze security --offline=yes --threshold=20 "$ROOT"/systemd/bulkhead{,-backup}.service
}

test_every_setting_in_the_default_file_is_a_real_one() {
  local file=$ROOT/systemd/default/bulkhead
  expect_status 0 "$BIN_DIR/bulkhead" --check-config --environment-file="$file"
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out crt 2>/dev/null
  sed -E "s/^#(ETCD_)/\1/; s#/etc/bulkhead/[a-z]+\.#$WORK/#" "$file" >settings
  expect_status 0 "$BIN_DIR/bulkhead" --check-config --environment-file=settings
  expect_text "$WORK/out" 'api-memory-max.*2G'
  ! grep -i 'ETCD_' "$WORK/err" || die "the default file has a setting that draws a warning"
}

"test_$1"
