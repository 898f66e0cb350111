# shellcheck shell=bash
# What every script needs: paths, messages, Debian packages and the build. Source it.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)

# shellcheck disable=SC2034  # The scripts that source this file use them.
{
  # Shared by every checkout, and safe to delete.
  CACHE_DIR=${XDG_CACHE_HOME:-$HOME/.cache}/bulkhead
  # BULKHEAD_BIN names programs that are already built, for build_programs to leave alone.
  BIN_DIR=${BULKHEAD_BIN:-$ROOT/build/bin}

  KUBERNETES_VERSION=1.34

  SERVER_TARGETS=(bulkhead bulkhead-raft bulkhead-wal bulkhead-apply bulkhead-api bulkhead-trace bulkhead-proxy
    bulkheadctl)

  LIBRARY_PACKAGES=(
    cppzmq-dev libabsl-dev libboost-dev libbz2-dev libc-ares-dev libcli11-dev libcpp-jwt-dev
    libcrypt-dev libgrpc++-dev libisal-dev liblz4-dev libmsgpack-cxx-dev libnghttp2-dev
    libprotobuf-dev libre2-dev librocksdb-dev libsnappy-dev libssl-dev libwslay-dev libxxhash-dev
    libyaml-cpp-dev libzmq3-dev libzstd-dev nlohmann-json3-dev zlib1g-dev
  )
  BUILD_PACKAGES=(build-essential ccache cmake mold ninja-build pkg-config protobuf-compiler
    protobuf-compiler-grpc "${LIBRARY_PACKAGES[@]}")
  BENCH_PACKAGES=(nghttp2-client strace time)
  TEST_PACKAGES=(etcd-client iproute2 jq libgmock-dev libgtest-dev openssl procps systemd)
  FUZZ_PACKAGES=(clang-22 libclang-rt-22-dev libgmock-dev libgtest-dev)
  LINT_PACKAGES=(clang-format-14 clang-tidy-22 clang-tools-22 git jq shellcheck)
}

note() { printf '%s\n' "$*" >&2; }

die() {
  note "${0##*/}: $*"
  exit 1
}

# Prints the comment that opens the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

missing_packages() {
  local name
  local -A present=()
  # A virtual package counts as present when one that provides it is.
  # shellcheck disable=SC2016  # The fields are dpkg-query's.
  for name in $(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' |
    sed -n 's/([^)]*)//g; s/,/ /g; s/^installed //p'); do
    present[$name]=1
  done
  for name; do
    [[ -v present[$name] ]] || printf '%s\n' "$name"
    present[$name]=1
  done
}

# install_packages NAME...
# Installs those of the Debian packages that are missing. It asks no question and starts no
# service, unless the machine has its own policy on that.
install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    note "This system has no apt, so nothing is installed for you. If the next step fails,"
    note "install its equivalents of these Debian packages: $*"
    return 0
  fi
  local missing
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    die "packages are missing and there is no sudo. As root, run: apt-get install ${missing[*]}"
  fi
  note "Installing ${missing[*]}"
  # shellcheck disable=SC2016  # The inner shell expands these.
  as_root bash -ec '
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
      trap "rm -f $policy" EXIT
      printf "#!/bin/sh\nexit 101\n" >$policy
      chmod 755 $policy
    fi
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    # One broken source of packages need not stop us; the install says if it does.
    apt-get -qq update || true
    apt-get -qq -y -o DPkg::Lock::Timeout=300 --no-install-recommends install "$@"
  ' install "${missing[@]}" </dev/null >&2 || die "could not install: ${missing[*]}"
}

# Prints "URI SUITE" for each of this machine's sources of Debian's own packages.
debian_sources() {
  # shellcheck disable=SC2016  # The fields are apt's.
  local list=(apt-get indextargets --format '$(REPO_URI) $(RELEASE)' 'Origin: Debian' 'Component: main')
  [[ -n $("${list[@]}") ]] || as_root apt-get -qq update >&2 || true
  "${list[@]}" | sort -u | grep . || die "apt has no source of Debian's packages"
}

# Prints the URI of this machine's mirror of Debian, which has the other releases too.
debian_mirror() { debian_sources | awk '$2 !~ /security/ && !found++ { print $1 }'; }

# Puts kube-apiserver and kubectl on PATH. Without micromamba it only says how to get them.
install_kubernetes() {
  command -v kube-apiserver >/dev/null && command -v kubectl >/dev/null && return 0
  local dir=$CACHE_DIR/kubernetes-$KUBERNETES_VERSION
  if [[ ! -x $dir/bin/kube-apiserver || ! -x $dir/bin/kubectl ]]; then
    if ! command -v micromamba >/dev/null; then
      note "kube-apiserver or kubectl is missing. Put both on PATH, or install"
      note "micromamba (see https://mamba.readthedocs.io) and this script will fetch them."
      return 0
    fi
    note "Installing Kubernetes $KUBERNETES_VERSION in $dir"
    rm -rf "$dir"
    micromamba create -y -q -p "$dir" -c conda-forge \
      "kubernetes-server=$KUBERNETES_VERSION" "kubernetes-client=$KUBERNETES_VERSION" >&2
  fi
  export PATH=$dir/bin:$PATH
}

build_dir() {
  if [[ $1 == release ]]; then echo "$ROOT/build"; else echo "$ROOT/build-$1"; fi
}

# configure PRESET ON|OFF [CMAKE ARGUMENT...]
# The second argument says whether the tests are needed. A tree that has them keeps them.
configure() {
  local preset=$1 tests=$2 dir output
  dir=$(build_dir "$preset")
  if [[ -f $dir/build.ninja ]]; then
    [[ $tests == OFF ]] && return 0
    grep -qsx 'BULKHEAD_TESTS:BOOL=ON' "$dir/CMakeCache.txt" && return 0
  fi
  if ! output=$(cd "$ROOT" && cmake --preset "$preset" -DBULKHEAD_TESTS="$tests" "${@:3}" 2>&1); then
    note "$output"
    die "CMake could not configure the $preset build"
  fi
}

# compile PRESET [TARGET...]
compile() {
  local dir
  dir=$(build_dir "$1")
  shift
  ninja -C "$dir" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "$@" >&2 || die "the build failed"
}

# build_programs TARGET...
# Installs what the product needs and builds these programs into $BIN_DIR, without the tests.
build_programs() {
  [[ -z ${BULKHEAD_BIN:-} ]] || return 0
  install_packages "${BUILD_PACKAGES[@]}"
  configure release OFF
  compile release "$@"
}

build_server() { build_programs "${SERVER_TARGETS[@]}"; }

# build_everything PRESET
# Installs what the product and its tests need, and builds both.
build_everything() {
  install_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
  configure "$1" ON
  compile "$1"
}
