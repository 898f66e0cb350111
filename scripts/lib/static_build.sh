# shellcheck shell=bash
# Builds the statically linked programs that scripts/package ships, from the libraries of this
# machine's Debian release. Source it after common.sh. An ARCH is amd64 or arm64.

HOST_ARCH=$(dpkg --print-architecture 2>/dev/null) || die "packages are built on Debian"
# Everything that has code in the programs.
BUNDLED_PACKAGES=(libc6-dev libgrpc-dev libstdc++6 "${LIBRARY_PACKAGES[@]}")

machine_of() { if [[ $1 == amd64 ]]; then echo x86_64; else echo aarch64; fi; }
preset_of() { if [[ $1 == "$HOST_ARCH" ]]; then echo static; else echo arm64; fi; }
# What is fetched or built for ARCH. It lives in the build tree, so a new tree gets new libraries.
parts_of() { echo "$(build_dir "$(preset_of "$1")")/parts"; }
# The root that holds ARCH's packages.
sysroot_of() { [[ $1 == "$HOST_ARCH" ]] || echo "$(parts_of "$1")/sysroot"; }

# private_apt ARCH ARGUMENT...
# Runs apt-get with lists and a cache of its own, and as if nothing were installed.
private_apt() {
  local dir
  dir=$(parts_of "$1")/apt
  local apt=(apt-get -qq -y --no-install-recommends -o APT::Architecture="$1" -o APT::Architectures="$1"
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none -o Dir::Cache="$dir" -o Dir::State="$dir"
    -o Dir::State::status="$dir/status" -o Dir::Etc::SourceList="$dir/sources.list"
    -o Dir::Etc::SourceParts=/dev/null -o Debug::NoLocking=1)
  if [[ ! -f $dir/ready ]]; then
    mkdir -p "$dir"/{lists,archives}/partial
    : >"$dir/status"
    debian_sources | sed 's/.*/deb & main\ndeb-src & main/' >"$dir/sources.list"
    "${apt[@]}" update >&2
    touch "$dir/ready"
  fi
  "${apt[@]}" "${@:2}" >&2
}

# Unpacks ARCH's packages, with a status file from which dpkg-query can tell their versions.
make_sysroot() {
  local root deb
  root=$(sysroot_of "$1")
  [[ ! -f $root/var/lib/dpkg/status ]] || return 0
  note "Fetching Debian's libraries for $1"
  private_apt "$1" install --download-only "${BUNDLED_PACKAGES[@]}" libgmock-dev libgtest-dev
  mkdir -p "$root"/{usr/lib,var/lib/dpkg}
  ln -sfn usr/lib "$root/lib"
  for deb in "$(parts_of "$1")"/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$root"
    dpkg-deb --field "$deb" Package Version Architecture Maintainer Description
    printf 'Status: install ok installed\n\n'
  done >"$root/status"
  mv "$root/status" "$root/var/lib/dpkg"
}

# Debian has no static ISA-L or wslay, and its static ZeroMQ needs Kerberos, of which it has none.
# The programs still compile against Debian's headers, which are of the same versions.
build_missing_archives() (
  local parts compiler
  parts=$(parts_of "$1")
  compiler=$(machine_of "$1")-linux-gnu
  [[ ! -d $parts/lib ]] || return 0
  note "Building ISA-L, wslay and ZeroMQ for $1"
  rm -rf "$parts/source" && mkdir -p "$parts/source/lib" && cd "$parts/source" || exit
  private_apt "$1" source libisal zeromq3
  private_apt "$1" source --tar-only wslay
  tar -xf wslay_*.orig.tar.*
  local flags="-O2 -g1 -fPIE -ffile-prefix-map=$PWD/=" jobs
  jobs=$(nproc)
  # ZeroMQ's checks run programs, so a cross build needs the emulator.
  local cross=()
  [[ $1 == "$HOST_ARCH" ]] || cross=(-DCMAKE_SYSTEM_NAME=Linux
    -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64-static;-L;/usr/$compiler")
  local cmake=(cmake -G Ninja -Wno-dev -DCMAKE_BUILD_TYPE=None "${cross[@]}"
    -DCMAKE_C_COMPILER="$compiler-gcc" -DCMAKE_CXX_COMPILER="$compiler-g++"
    -DCMAKE_C_FLAGS="$flags" -DCMAKE_CXX_FLAGS="$flags" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
    -DCMAKE_ARCHIVE_OUTPUT_DIRECTORY="$PWD/lib")
  {
    make -C libisal-*/ -f Makefile.unx -j "$jobs" lib units=crc host_cpu="$(machine_of "$1")" \
      CC="$compiler-gcc" AR="$compiler-ar" &&
      cp libisal-*/bin/isa-l.a lib/libisal.a &&
      "${cmake[@]}" -S wslay-*/ -B build/wslay &&
      ninja -C build/wslay &&
      "${cmake[@]}" -S zeromq3-*/ -B build/zmq -DBUILD_{SHARED,TESTS}=OFF \
        -DENABLE_{CURVE,DRAFTS,WS}=OFF -DWITH_{DOCS,LIBBSD,LIBSODIUM,PERF_TOOL,TLS}=OFF &&
      ninja -C build/zmq -j "$jobs" libzmq-static
  } >log 2>&1 || die "$(tail -n 30 log)"
  mv lib "$parts" && rm -rf "$parts/source"
)

# build_static ARCH ON|OFF TARGET...
# The second argument says whether the tests are needed.
build_static() {
  local arch=$1 arguments
  [[ $arch == "$HOST_ARCH" || $arch == arm64 ]] || die "$arch cannot be built on $HOST_ARCH"
  install_packages "${BUILD_PACKAGES[@]}" dpkg-dev nasm
  arguments=(-DCMAKE_LIBRARY_PATH="$(parts_of "$arch")/lib")
  if [[ $arch != "$HOST_ARCH" ]]; then
    install_packages g++-aarch64-linux-gnu qemu-user-static
    make_sysroot "$arch"
    arguments+=(-DCMAKE_SYSROOT="$(sysroot_of "$arch")" -DCMAKE_FIND_ROOT_PATH="$(parts_of "$arch")")
  fi
  build_missing_archives "$arch"
  configure "$(preset_of "$arch")" "$2" "${arguments[@]}"
  compile "$(preset_of "$arch")" "${@:3}"
}

# write_notices ARCH DIR
# Lists the bundled libraries' versions, and copies their licences.
write_notices() {
  local root package
  root=$(sysroot_of "$1")
  mkdir -p "$2"
  {
    echo "The programs contain these Debian packages. Each one's copyright and licence is beside this file."
    echo "Debian publishes their source, under the same versions."
    echo
    # shellcheck disable=SC2016  # The fields are dpkg-query's.
    dpkg-query --admindir="$root/var/lib/dpkg" -W -f '${Package;-24}${Version}\n' "${BUNDLED_PACKAGES[@]}" | sort -u
  } >"$2/versions.txt"
  for package in "${BUNDLED_PACKAGES[@]}"; do
    cp "$root/usr/share/doc/$package/copyright" "$2/$package.copyright"
  done
  # The notices refer to these in place of quoting them.
  cat "$2"/*.copyright | grep -oE '/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]' | sort -u |
    while read -r package; do [[ ! -f $package ]] || cp "$package" "$2/${package##*/}.txt"; done
}
