# shellcheck shell=bash
# What the running members have used, read from outside them. Source it after members.sh.

# process_tree PID...
process_tree() {
  local pid children
  for pid; do
    echo "$pid"
    mapfile -t children < <(pgrep -P "$pid")
    process_tree "${children[@]}"
  done
}

# Prints a line for each process of each member: its id, its name and its CPU time in nanoseconds.
# A process's CPU clock is exact and includes threads that have exited; nothing in /proc does both.
# The clock's id is made as clock_getcpuclockid(3) makes it.
cpu_times() {
  process_tree "${MEMBER_PIDS[@]}" | perl -MTime::HiRes=clock_gettime -lne '
    open(my $file, "<", "/proc/$_/comm") or next;
    chomp(my $name = <$file>);
    printf "%d %s %.0f\n", $_, $name =~ tr/ /_/r, 1e9 * clock_gettime(8 * (-$_ - 1) + 2)'
}

start_cpu_meter() {
  cpu_before=$(cpu_times)
  cpu_started_us=${EPOCHREALTIME//[!0-9]/}
}

# Sets CPU_US and WALL_US to what has passed since start_cpu_meter, and CPU_SHARES to a summary of
# who used it.
# shellcheck disable=SC2034  # For the caller.
stop_cpu_meter() {
  local cpu_after
  cpu_after=$(cpu_times)
  WALL_US=$((${EPOCHREALTIME//[!0-9]/} - cpu_started_us))
  check_members
  [[ $(cut -d ' ' -f 1 <<<"$cpu_before") == "$(cut -d ' ' -f 1 <<<"$cpu_after")" ]] ||
    die "one of a member's processes was replaced during the run, and took its CPU time with it"
  read -r CPU_US CPU_SHARES < <(paste <(echo "$cpu_before") <(echo "$cpu_after") | sort -k 2,2 | awk '
    !($2 in used) { names[++count] = $2 }
    { used[$2] += $6 - $3; total += $6 - $3 }
    END {
      printf "%.3f", total / 1000
      for (i = 1; i <= count; i++) printf " %s %.0f%%", names[i], 100 * used[names[i]] / (total + 1)
      print ""
    }')
}

# Prints the anonymous and shared memory, in MB, of the member that has the most. PSS divides each
# page among those that map it, so a ring counts once.
largest_member_mb() {
  local member
  for member in "${MEMBER_PIDS[@]}"; do
    process_tree "$member" | sed 's|.*|/proc/&/smaps_rollup|' | xargs cat |
      awk '/^Pss_(Anon|Shmem):/ { kib += $2 } END { print kib * 1024 / 1e6 }'
  done | sort -g | tail -n 1
}
