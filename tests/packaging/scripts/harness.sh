# shellcheck shell=bash
# For tests written in shell. A test runs in $WORK, and whatever it began with start_member is
# stopped when it ends.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../scripts/lib/common.sh"
# shellcheck source=scripts/lib/members.sh
source "$ROOT/scripts/lib/members.sh"

WORK=$(mktemp -d)
trap 'stop_members TERM; rm -rf "$WORK"' EXIT

# expect_equal ACTUAL EXPECTED
expect_equal() { [[ $1 == "$2" ]] || die "line ${BASH_LINENO[0]}: got '$1', expected '$2'"; }

# expect_text FILE PATTERN
expect_text() {
  grep -qE -- "$2" "$1" || die "line ${BASH_LINENO[0]}: no '$2' in:"$'\n'"$(cat "$1")"
}

# expect_status STATUS COMMAND...
# Leaves what the command printed in $WORK/out and $WORK/err.
expect_status() {
  local status=0
  "${@:2}" >"$WORK/out" 2>"$WORK/err" || status=$?
  ((status == $1)) || die "'${*:2}' exited with $status, not $1:"$'\n'"$(cat "$WORK"/{out,err})"
}

# eventually COMMAND...
eventually() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    check_members
    ((SECONDS < deadline)) || die "line ${BASH_LINENO[0]}: never true: $*"
    sleep 0.05
  done
}

# etcdctl_at ENDPOINTS ARGUMENT...
etcdctl_at() { ETCDCTL_API=3 etcdctl --dial-timeout 30s --command-timeout 30s --endpoints "$@"; }
