#!/usr/bin/env bash
# The tarballs. Usage: tarball_test.sh NAME
# shellcheck source=tests/packaging/portable/harness.sh
source "$(dirname "$0")/harness.sh"
# shellcheck source=tests/packaging/portable/named_cluster.sh
source "$ROOT/tests/packaging/portable/named_cluster.sh"

# replace FILE DIR
# As a package manager does, by renaming.
replace() { cp "$1" "$2/new" && mv "$2/new" "$2/${1##*/}"; }

test_runs_a_tls_cluster_in_a_bare_root() {
  package tar >/dev/null
  isolate
  expect_named_cluster_works
}

test_a_daemon_that_cannot_load_is_rolled_back() {
  build_server
  package tar >/dev/null
  isolate
  start_named_cluster
  expect_equal "$(ctl 0 put k v)" OK
  cp root/usr/local/bin/bulkhead-apply .
  # This build needs shared libraries, and the root has none.
  replace "$BIN_DIR/bulkhead-apply" root/usr/local/bin
  expect_status 1 in_root root bulkheadctl reload --data-dir /m0
  kill -KILL "$(daemon_pid 0 apply)"
  eventually ctl 0 get k --print-value-only >value
  expect_equal "$(cat value)" v

  replace bulkhead-apply root/usr/local/bin
  expect_status 0 in_root root bulkheadctl reload --data-dir /m0
  [[ /proc/$(daemon_pid 0 apply)/exe -ef root/usr/local/bin/bulkhead-apply ]] || die "it was not replaced"
  expect_equal "$(ctl 0 get k --print-value-only)" v
}

# The two builds share no library: one loads the system's, and the other has its own.
test_members_reload_from_one_set_of_libraries_to_another() {
  local programs=(bulkhead{,-api,-apply,-raft,-wal}) from name pid i
  build_server
  unpack_tarball static
  isolate
  mkdir bin elsewhere
  cp static/bin/* bin
  ln -s ../bin/bulkhead elsewhere/etcd
  PATH=$WORK/elsewhere:$PATH start_cluster etcd 3 "$WORK/cluster"
  for from in "$BIN_DIR" static/bin; do
    expect_equal "$(etcdctl_at "$ENDPOINTS" put k "$from")" OK
    for name in "${programs[@]}"; do replace "$from/$name" bin; done
    for i in 0 1 2; do
      expect_status 0 bin/bulkheadctl reload --data-dir "cluster/m$i"
      for pid in "${MEMBER_PIDS[i]}" $(pgrep -P "${MEMBER_PIDS[i]}"); do
        name=$(readlink "/proc/$pid/exe")
        expect_status 0 cmp "/proc/$pid/exe" "$from/${name##*/}"
      done
    done
    expect_equal "$(etcdctl_at "$ENDPOINTS" get k --print-value-only)" "$from"
  done
}

test_has_the_licence_and_version_of_every_library() {
  local notices=unpacked/share/doc/bulkhead/third-party archive owner
  unpack_tarball unpacked
  expect_text unpacked/lib/systemd/system/bulkhead@.service '^ExecStart=/usr/local/bin/bulkhead '
  expect_equal "$(find unpacked -name '*.a' -o -name '*.h' -o -name '*.debug')" ''
  ninja -C "$(build_dir static)" -t commands product | grep -oE ' /usr/[^ ]*\.a\b' | sort -u >archives
  expect_text archives librocksdb
  while read -r archive; do
    owner=$(dpkg-query -S "$archive")
    expect_text "$notices/versions.txt" "^$(sed 's/:.*//; s/+/./g' <<<"$owner") +[0-9]"
    expect_text "$notices/${owner%%:*}.copyright" '[Cc]opyright'
  done <archives
  expect_text "$notices/Apache-2.0.txt" 'Apache License'
}

test_symbols_and_headers_come_apart() {
  local id entry
  unpack_tarball unpacked && unpack_tarball unpacked dbg && unpack_tarball unpacked dev
  id=$(readelf --notes unpacked/bin/bulkhead-raft | sed -n 's/.*Build ID: //p')
  entry=$(nm "unpacked/lib/debug/.build-id/${id:0:2}/${id:2}.debug" | sed -n 's/ [Tt] main$//p')
  expect_status 0 addr2line -e "unpacked/lib/debug/.build-id/${id:0:2}/${id:2}.debug" "$entry"
  expect_text "$WORK/out" 'daemons/raft/main\.cc:[1-9]'
  BULKHEAD_PREFIX=$WORK/unpacked BULKHEAD_BIN=$(build_dir static)/bin \
    "$ROOT/tests/packaging/scripts/embed_test.sh" the_documented_example_builds_and_runs
}

"test_$1"
