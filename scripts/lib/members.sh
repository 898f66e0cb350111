# shellcheck shell=bash
# Starts, watches and stops local members of Bulkhead or etcd. Source it after common.sh.

MEMBER_NAMES=()
MEMBER_PIDS=()
MEMBER_LOGS=()

# start_member NAME LOG COMMAND...
start_member() {
  local name=$1 log=$2
  shift 2
  : >"$log"
  # The parent-death signal stops the member even if this script is killed outright.
  setpriv --pdeathsig TERM -- "$@" </dev/null >>"$log" 2>&1 &
  MEMBER_PIDS+=($!)
  MEMBER_NAMES+=("$name")
  MEMBER_LOGS+=("$log")
}

is_running() { kill -0 "$1" 2>/dev/null; }

# Ends the script, showing the end of the member's log, if any member has exited.
check_members() {
  local i status=0
  for i in "${!MEMBER_PIDS[@]}"; do
    is_running "${MEMBER_PIDS[i]}" && continue
    wait "${MEMBER_PIDS[i]}" || status=$?
    tail -n 15 "${MEMBER_LOGS[i]}" >&2
    die "member ${MEMBER_NAMES[i]} exited with status $status"
  done
}

# has_logged_ready INDEX
has_logged_ready() { grep -qF 'ready to serve client requests' "${MEMBER_LOGS[$1]}"; }

# wait_for_members SECONDS TEST
# Waits until `TEST INDEX` holds for every member. Fails if that takes longer than SECONDS.
wait_for_members() {
  local deadline=$((SECONDS + $1)) test=$2 i
  for i in "${!MEMBER_PIDS[@]}"; do
    until "$test" "$i"; do
      check_members
      ((SECONDS < deadline)) || return 1
      sleep 0.05
    done
  done
}

# stop_members SIGNAL
# Returns once all have gone. One that outlasts the signal by 20 seconds is killed.
stop_members() {
  local deadline=$((SECONDS + 20)) pid
  ((${#MEMBER_PIDS[@]})) || return 0
  {
    kill -s "$1" "${MEMBER_PIDS[@]}" || true
    for pid in "${MEMBER_PIDS[@]}"; do
      while is_running "$pid"; do
        ((SECONDS < deadline)) || kill -s KILL "$pid" || true
        sleep 0.05 || true
      done
      wait "$pid" || true
    done
  } 2>/dev/null
  MEMBER_NAMES=() MEMBER_PIDS=() MEMBER_LOGS=()
}
