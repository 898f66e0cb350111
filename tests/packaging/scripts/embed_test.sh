#!/usr/bin/env bash
# The installed library, from outside the checkout. BULKHEAD_PREFIX names an installation to use.
# Usage: embed_test.sh NAME
# shellcheck source=tests/packaging/scripts/harness.sh
source "$(dirname "$0")/harness.sh"
cd "$WORK"

# block LANGUAGE
block() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{//!p}" "$ROOT/docs/embedding.md"; }

# cached VARIABLE
cached() { sed -n "s/^$1:[A-Z]*=//p" "$BIN_DIR/../CMakeCache.txt"; }

test_the_documented_example_builds_and_runs() {
  local sanitizers prefix=${BULKHEAD_PREFIX:-$WORK/installed}
  mkdir example scratch
  [[ -d $prefix ]] || expect_status 0 cmake --install "$BIN_DIR/.." --prefix "$prefix"
  block cmake >example/CMakeLists.txt
  block cpp >example/main.cc
  sanitizers=$(cached BULKHEAD_SANITIZE) # An instrumented library needs their runtime.
  expect_status 0 cmake -S example -B example/build -DCMAKE_PREFIX_PATH="$prefix" \
    -DCMAKE_CXX_COMPILER="$(cached CMAKE_CXX_COMPILER)" \
    -DCMAKE_CXX_FLAGS="$(cached CMAKE_CXX_FLAGS) ${sanitizers:+-fsanitize=$sanitizers}"
  expect_status 0 cmake --build example/build
  TMPDIR=$WORK/scratch expect_status 0 example/build/example
  expect_text "$WORK/out" '^hello$'
  expect_equal "$(ls -A scratch)" ''
  ! pgrep -f "^$prefix/bin/" || die "a server outlived the example"
}

"test_$1"
