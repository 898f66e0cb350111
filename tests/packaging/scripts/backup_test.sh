#!/usr/bin/env bash
# The script that bulkhead-backup.timer runs. Usage: backup_test.sh NAME
# shellcheck source=tests/packaging/scripts/harness.sh
source "$(dirname "$0")/harness.sh"

# As installed, beside bulkheadctl.
mkdir "$WORK/bin" "$WORK/back ups"
cp "$ROOT/systemd/bulkhead-backup" "$WORK/bin"
ln -s "$BIN_DIR/bulkheadctl" "$WORK/bin"
BACKUP=$WORK/bin/bulkhead-backup
export BACKUP_DIR="$WORK/back ups" BACKUP_KEEP=2

start_member_with_a_key() {
  start_cluster "$BIN_DIR/bulkhead" 1 "$WORK/cluster"
  export ETCDCTL_ENDPOINTS=$ENDPOINTS
  ETCDCTL_API=3 etcdctl --command-timeout 30s put k precious >/dev/null
}

contents() { (cd "$BACKUP_DIR" && LC_ALL=C && shopt -s dotglob && echo *); }

test_keeps_the_newest_and_they_restore() {
  local saved
  start_member_with_a_key
  touch "$BACKUP_DIR"/{bulkhead-2001010{1,2,3}T000000Z.db,bulkhead-by-hand.db}
  mkdir "$BACKUP_DIR/.bulkhead-partial" # As a run that was killed leaves.
  touch "$BACKUP_DIR/.bulkhead-partial/snapshot.db"
  expect_status 0 env SSL_CERT_FILE="$WORK/a host without authorities" "$BACKUP"
  saved=$(find "$BACKUP_DIR" -type f -size +0)
  expect_equal "$(contents)" "bulkhead-20010103T000000Z.db ${saved##*/} bulkhead-by-hand.db"
  expect_equal "$(stat -c %a "$saved")" 600
  expect_status 0 "$BIN_DIR/bulkheadctl" snapshot restore "$saved" --data-dir "$WORK/restored"
  grep -qa precious "$saved" || die "the backup lacks the key"

  # After the clock was set back, the new one is the oldest by name, and must stay.
  touch "$BACKUP_DIR"/bulkhead-2999010{1,2}T000000Z.db
  expect_status 0 "$BACKUP"
  saved=$(find "$BACKUP_DIR" -type f -size +0)
  expect_equal "$(contents)" "${saved##*/} bulkhead-29990102T000000Z.db bulkhead-by-hand.db"
}

test_failure_removes_nothing() {
  local before
  start_member_with_a_key
  touch "$BACKUP_DIR"/bulkhead-2001010{1,2,3}T000000Z.db
  before=$(contents)
  expect_failure() {
    expect_status 1 "${@:2}"
    expect_text "$WORK/err" "$1"
    expect_equal "$(contents)" "$before"
  }
  expect_failure 'BACKUP_KEEP must be' env BACKUP_KEEP=0 "$BACKUP"
  expect_failure 'is not a directory' env BACKUP_DIR="$WORK/unmounted" "$BACKUP"
  expect_failure 'another backup' flock "$BACKUP_DIR" "$BACKUP"

  # A disk that changes one byte of the value between the saving and the reading.
  rm "$WORK/bin/bulkheadctl"
  cat >"$WORK/bin/bulkheadctl" <<END
#!/usr/bin/env bash
[[ \$2 != status ]] || LC_ALL=C sed -i s/precious/prEcious/ "\${@: -1}"
exec "$BIN_DIR/bulkheadctl" "\$@"
END
  chmod +x "$WORK/bin/bulkheadctl"
  expect_failure 'did not pass verification' "$BACKUP"

  stop_members TERM
  expect_failure 'could not save' "$BACKUP" --dial-timeout=1s
  expect_failure 'no endpoint is healthy' "$BACKUP" --command-timeout=1s --endpoints="$ENDPOINTS,$ENDPOINTS"
}

"test_$1"
