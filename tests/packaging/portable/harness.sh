# shellcheck shell=bash
# For tests of the packages: making them, other systems' roots, and namespaces to run them in.
SELF=$(realpath "$0")
TEST=$1
# shellcheck source=tests/packaging/scripts/harness.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/harness.sh"
# shellcheck source=scripts/lib/static_build.sh
source "$ROOT/scripts/lib/static_build.sh"
cd "$WORK" || exit

PACKAGES=${BULKHEAD_PACKAGES:-$ROOT/build/packages}
ARCH=$HOST_ARCH

# package FORMAT [dev|dbg]
# Prints the path of a package for $ARCH, which it builds if need be.
package() {
  local stem=$PACKAGES/${2:+development/}bulkhead${2:+-$2} machine pattern
  machine=$(machine_of "$ARCH")
  case $1 in
    tar) pattern="$stem-*-linux-$machine.tar.gz" ;;
    image) pattern="$stem-*-linux-$machine.oci.tar" ;;
    deb) pattern="${stem}_*_$ARCH.deb" ;;
    rpm) pattern="$stem-*.$machine.rpm" ;;
  esac
  compgen -G "$pattern" || {
    "$ROOT/scripts/package" --arch "$ARCH" --output "$PACKAGES" "$1" >/dev/null && compgen -G "$pattern"
  }
}

# unpack_tarball DIR [dev|dbg]
unpack_tarball() { mkdir -p "$1" && tar -C "$1" --strip-components=1 -xf "$(package tar "${2:-}")"; }

# isolate [UNSHARE FLAG...]
# Runs the test again from its start, with a network, mounts and processes of its own, and goes on
# from here only in that run. Fetch and build before this.
isolate() {
  if [[ -z ${BULKHEAD_ISOLATED:-} ]]; then
    ((EUID == 0)) || set -- "$@" --map-root-user
    BULKHEAD_ISOLATED=1 unshare "$@" --net --pid --fork --kill-child --mount-proc "$SELF" "$TEST"
    exit
  fi
  ip link set lo up
}

# shellcheck disable=SC2016  # The inner shell expands these.
IN_ROOT=(unshare --mount sh -ec '
  mkdir -p "$0/dev" "$0/proc"
  mount --rbind "$0" "$0" # rpm and systemd need the root to be a mount point.
  mount --rbind /dev "$0/dev"
  mount --rbind /proc "$0/proc"
  exec env -u SSL_CERT_FILE PATH=/usr/local/bin:/usr/bin:/usr/sbin DEBIAN_FRONTEND=noninteractive LC_ALL=C chroot "$0" "$@"')

# in_root DIR COMMAND...
in_root() { "${IN_ROOT[@]}" "$@"; }

# debian_root CODENAME
# Prints the path of a minimal Debian, which is kept in the cache. Copy it before changing it.
debian_root() {
  local root=$CACHE_DIR/root-$1
  if [[ ! -d $root ]]; then
    install_packages mmdebstrap
    rm -rf "$root.new" && mkdir -p "$CACHE_DIR"
    mmdebstrap --quiet --variant=apt --dpkgopt=force-unsafe-io "$1" "$root.new" "$(debian_mirror)" >&2 &&
      mv "$root.new" "$root" || return
  fi
  echo "$root"
}

# copy_debian CODENAME DIR [PACKAGE...]
copy_debian() {
  cp -a "$(debian_root "$1")" "$2"
  cp /etc/resolv.conf /etc/hosts "$2/etc"
  expect_status 0 in_root "$2" apt-get -qq update
  expect_status 0 in_root "$2" apt-get -qq -y --no-install-recommends install "${@:3}"
}
