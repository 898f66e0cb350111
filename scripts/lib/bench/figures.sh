# shellcheck shell=bash
# Keeps the figures of scripts/bench and reports on them. $figures has a line of JSON for each
# figure of each run; figures.jq lists the fields.
# shellcheck disable=SC2154  # scripts/bench sets the variables.

report_with() { jq -rs -L "$ROOT/scripts/lib/bench" -f "$ROOT/scripts/lib/bench/$1.jq" "$figures"; }

# So that a wrong --figures is found before a run, and is not overwritten.
check_figures() {
  [[ ! -s $figures ]] ||
    jq -es 'all(.workload and .figure and .client and .server and .value and .setting)' "$figures" \
      &>/dev/null || die "--figures: $figures is not a file that this script wrote"
}

describe_servers() {
  local server version commit
  for server in "${servers[@]}"; do
    version=$("${programs[$server]}" --version)
    commit=
    [[ $server == etcd ]] || commit=$(git -C "$ROOT" describe --always --dirty 2>/dev/null || true)
    echo "${version%%$'\n'*}${commit:+ (commit $commit)}"
  done
}

describe_machine() {
  echo "$(nproc) cores of $(lscpu | sed -n 's/^Model name: *//p' | sed 1q)," \
    "$(awk '/^MemTotal:/ { printf "%.0f", $2 / 2^20 }' /proc/meminfo) GiB, Linux $(uname -r)," \
    "data on $(df --output=fstype "$work" | sed 1d)"
}

# Moves the runs of the workload that has just ended into $figures, in the order of WORKLOADS.
keep_figures() {
  touch "$figures"
  jq -nc --slurpfile old "$figures" --slurpfile new "$work/figures" --arg workload "$workload" \
    --arg client "$(client_of "$workload")" --arg order "${WORKLOADS[*]}" \
    --arg servers "$(describe_servers)" --arg machine "$(describe_machine)" \
    --argjson pairs "$pairs" --arg scale "$scale" --arg date "$(date -u +%F)" '
    {servers: ($servers / "\n"), $machine, $pairs, scale: ($scale | tonumber), $date} as $setting
    | ($old | map(select([.workload, .client] != [$workload, $client])))
      + ($new | map(. + {$client, $setting}))
    | to_entries
    | sort_by(.value.workload as $name | [($order / " " | index([$name]) // infinite), .value.client, .key])
    | .[].value' >"$figures.new"
  mv "$figures.new" "$figures"
}

report_figures() {
  note ""
  report_with table && echo && report_with setting || return
  [[ -z $chart ]] || report_with chart >"$chart"
}
