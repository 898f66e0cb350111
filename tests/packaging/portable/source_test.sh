#!/usr/bin/env bash
# Building and testing the source with other compilers and libraries. Usage: source_test.sh NAME
# shellcheck source=tests/packaging/portable/harness.sh
source "$(dirname "$0")/harness.sh"

# A member that PROGRAM wrote opens under this tree's ordinary build, and the other way round.
expect_same_formats() {
  local program port url value=first
  build_server
  port=$(free_ports 2)
  url=http://127.0.0.1:$port
  for program in "$1" "$BIN_DIR/bulkhead" "$1"; do
    start_member m "$WORK/m.log" "$program" --data-dir data --{listen,advertise}-client-urls="$url" \
      --listen-peer-urls="http://127.0.0.1:$((port + 1))"
    eventually has_logged_ready 0
    [[ $value == first ]] || expect_equal "$(etcdctl_at "$url" get "$value" --print-value-only)" "$(seq 9000)"
    value+=+
    seq 9000 | etcdctl_at "$url" put "$value" >/dev/null
    stop_members TERM
    expect_status 0 "$BIN_DIR/bulkheadctl" verify --data-dir data
  done
}

test_scripts_work_in_debian_13() {
  copy_debian trixie root
  # The compiler's cache outlives the root.
  mkdir -p root/{source,root/.cache/ccache} "$CACHE_DIR/ccache-trixie"
  git -C "$ROOT" ls-files -z --cached --others --exclude-standard | tar -C "$ROOT" --null -T - -c | tar -C root/source -x
  # shellcheck disable=SC2016  # The inner shell expands these.
  unshare --mount sh -ec 'mount --bind "$0" root/root/.cache/ccache; exec "$@"' \
    "$CACHE_DIR/ccache-trixie" "${IN_ROOT[@]}" root env BULKHEAD_WERROR=ON /source/scripts/test
}

# conda-forge has the latest release of each library, and of GCC.
test_builds_and_passes_on_current_libraries() {
  local prefix=$CACHE_DIR/current-libraries build=$ROOT/build-current
  command -v micromamba >/dev/null || die "this test needs micromamba; see https://mamba.readthedocs.io"
  install_packages "${BUILD_PACKAGES[@]}"
  if [[ ! -e $prefix/lib/libwslay.so ]]; then
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge gxx libgrpc libprotobuf libabseil rocksdb c-ares cli11 \
      cppzmq gmock gtest isa-l libboost-headers libnghttp2 libxcrypt msgpack-cxx nlohmann_json openssl pkgconf \
      xxhash yaml-cpp zeromq zlib >&2
    # It has neither of these.
    cp -r /usr/include/{jwt,wslay} "$prefix/include"
    cp -r /usr/share/cmake/cpp-jwt "$prefix/share/cmake"
    cp -P /usr/lib/*/libwslay.so* "$prefix/lib"
  fi
  export PKG_CONFIG=$prefix/bin/pkgconf # Debian's takes minutes over current Abseil's dependencies.
  export PKG_CONFIG_PATH=$prefix/lib/pkgconfig CMAKE_PREFIX_PATH=$prefix LDFLAGS=-Wl,-rpath,$prefix/lib
  expect_status 0 cmake -S "$ROOT" -B "$build" -G Ninja -DBULKHEAD_WERROR=ON \
    -DCMAKE_C_COMPILER="$prefix/bin/gcc" -DCMAKE_CXX_COMPILER="$prefix/bin/g++"
  compile current
  ctest --test-dir "$build" --output-on-failure --no-tests=error --parallel "$(nproc)"
  unset PKG_CONFIG PKG_CONFIG_PATH CMAKE_PREFIX_PATH LDFLAGS
  expect_same_formats "$build/bin/bulkhead"
}

"test_$1"
