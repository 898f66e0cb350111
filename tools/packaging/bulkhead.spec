# scripts/package runs this on files that it has already staged, one root for each package.

# The programs are static and stripped, so there is nothing to find in them or to do to them.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# What RHEL 8's rpm can read.
%global _binary_payload w6.gzdio

Name: bulkhead
Version: %{bulkhead_version}
Release: 1
Summary: Replicated key-value store that serves etcd's API
License: Apache-2.0
AutoReqProv: no
Requires: bash, ca-certificates, coreutils
Requires(post): systemd

%description
Bulkhead takes etcd's clients, flags and backups. Each member runs Raft, the
log writer, the store and the API as separate processes, which can be
prioritised, limited and upgraded alone.

%package devel
Summary: Library for running a Bulkhead cluster from a C++ program
AutoReqProv: no
Requires: bulkhead = %{version}-%{release}

%description devel
Headers and static libraries that start members on loopback, and gRPC stubs
for etcd's API. They need gRPC 1.51 and Protocol Buffers 3.21.

%package debuginfo
Summary: Debugging symbols for Bulkhead
AutoReqProv: no
Requires: bulkhead = %{version}-%{release}

%description debuginfo
Function names and line numbers, for reading core dumps and profiles.

%install
mkdir -p %{buildroot}
cp -al %{staged}/bulkhead/. %{staged}/bulkhead-dev/. %{staged}/bulkhead-dbg/. %{buildroot}

# Starts nothing: a member that started before it was configured would form a cluster of its own.
# An upgrade reloads one member at a time, which replaces its processes while it goes on serving.
%post
systemd-sysusers bulkhead.conf || exit
systemd-tmpfiles --create bulkhead.conf || true
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true
[ "$1" -gt 1 ] || exit 0
systemctl list-units --plain --no-legend --state=active bulkhead.service 'bulkhead@*.service' |
  while read -r unit _; do
    systemctl reload "$unit" </dev/null ||
      echo "$unit still runs some of the earlier version; see: systemctl status $unit" >&2
  done

%preun
[ "$1" -eq 0 ] && [ -d /run/systemd/system ] || exit 0
systemctl stop bulkhead-archive.service bulkhead-backup.timer bulkhead-backup.service bulkhead.service 'bulkhead@*.service' || true
systemctl disable bulkhead-archive.service bulkhead-backup.timer bulkhead.service bulkhead@.service || true

# The data, the backups, the keys in /etc/bulkhead and the user who owns them all stay.
%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true

%files
%config(noreplace) /etc/default/bulkhead*
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/lib/tmpfiles.d/*
/usr/share/bash-completion/completions/*
/usr/share/bulkhead
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/vendor-completions/*
%doc /usr/share/doc/bulkhead
%doc /usr/share/man/man1/*

%files devel
/usr/include/bulkhead
/usr/lib/bulkhead
/usr/lib/cmake/Bulkhead

%files debuginfo
/usr/lib/debug/.build-id/*/*.debug
