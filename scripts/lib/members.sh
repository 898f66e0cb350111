# shellcheck shell=bash
# Starts, watches and stops local members, for scripts/run and the tests in shell.
# Source it after common.sh.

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

# free_ports COUNT
# Prints the first of COUNT consecutive unused ports, below those that the kernel hands out.
free_ports() {
  local first
  while true; do
    first=$((10000 + SRANDOM % 10000))
    [[ -n $(ss -Htan "sport >= :$first and sport < :$((first + $1))") ]] || break
  done
  echo $first
}

# start_cluster PROGRAM SIZE DIR
# Starts a new cluster with default flags on free ports, waits for it, and sets ENDPOINTS.
start_cluster() {
  local program=$1 size=$2 dir=$3 port i clients=() peers=()
  port=$(free_ports $((2 * size)))
  for ((i = 0; i < size; i++)); do
    clients+=("http://127.0.0.1:$((port + 2 * i))")
    peers+=("m$i=http://127.0.0.1:$((port + 2 * i + 1))")
  done
  mkdir -p "$dir"
  for ((i = 0; i < size; i++)); do
    start_member "m$i" "$dir/m$i.log" "$program" --name="m$i" --data-dir="$dir/m$i" \
      --{listen,advertise}-client-urls="${clients[i]}" \
      --{listen,initial-advertise}-peer-urls="${peers[i]#*=}" \
      --initial-cluster="$(IFS=, && echo "${peers[*]}")"
  done
  if ! wait_for_members 60 has_logged_ready; then
    tail -n 15 "${MEMBER_LOGS[@]}" >&2
    die "the cluster was not ready after a minute"
  fi
  # shellcheck disable=SC2034  # For the caller.
  ENDPOINTS=$(IFS=, && echo "${clients[*]}")
}
