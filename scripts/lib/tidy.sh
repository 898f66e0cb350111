# shellcheck shell=bash
# Runs clang-tidy on all cores, and remembers its verdicts. Source it after common.sh.
#
# A verdict is filed under the hash of a unit's manifest: the tool's version, its configuration,
# the unit's flags, and the hash of every file that the unit reads. The checkout's path is left
# out, so all checkouts share the verdicts.

TIDY_CACHE=$CACHE_DIR/clang-tidy
TIDY_CACHE_DAYS=30

generate_headers() {
  local headers output
  configure release ON
  output=$(ninja -C build build.ninja 2>&1) || die "$output"
  mapfile -t headers < <(ninja -C build -t targets all | sed -n 's/^\(generated\/.*\.h\): .*/\1/p')
  output=$(ninja -C build "${headers[@]}" 2>&1) || die "$output"
}

# scan_units WORK FILE...
# Writes WORK/units.json: each unit that must be checked to cover the files, with its flags and
# what it reads. A header is covered by one unit that includes it.
scan_units() {
  local work=$1 file
  shift
  printf '%s\n' "$@" | jq -R . | jq -s . >"$work/files.json"
  jq --arg root "$ROOT/" --slurpfile files "$work/files.json" '
    ($files[0] | any(endswith(".h"))) as $headers
    | map(select(.file | ltrimstr($root)
                 | IN($files[0][]) or ($headers and (startswith("build/") | not))))
    | unique_by(.file)' build/compile_commands.json >"$work/compile_commands.json"
  # A unit that cannot be scanned is left out here, and reported below if it was asked for.
  clang-scan-deps-22 --compilation-database="$work/compile_commands.json" -j "$(nproc)" \
    --format=experimental-full >"$work/scan.json" 2>"$work/scan.log" || true
  jq --arg root "$ROOT/" --slurpfile files "$work/files.json" \
    --slurpfile commands "$work/compile_commands.json" '
    ($commands[0] | INDEX(.file)) as $command
    | [."translation-units"[].commands[] | {
        file: (."input-file" | ltrimstr($root)),
        flags: ($command[."input-file"].command | split($root[:-1]) | join(".")),
        reads: (."file-deps" | map(ltrimstr($root)) | unique)}]
    | sort_by(.reads | length) as $all
    | reduce ($files[0][] | select(endswith(".h"))) as $header (
        $all | map(select(.file | IN($files[0][])));
        if any(.[]; .reads | bsearch($header) >= 0) then .
        else . + ($all | map(select(.reads | bsearch($header) >= 0)))[:1] end)
    | sort_by(-(.reads | length))' "$work/scan.json" >"$work/units.json" || return 1

  local status=0
  while IFS= read -r file; do
    note "$file: no CMake target builds it, or it includes a file that is missing"
    status=1
  done < <(jq -r --slurpfile units "$work/units.json" \
    'map(select(endswith(".cc"))) - ($units[0] | map(.file)) | .[]' "$work/files.json")
  ((status == 0)) || cat "$work/scan.log" >&2
  return $status
}

# write_manifests WORK
# Writes WORK/N.manifest for each unit: its name, its settings, then lines of sha256sum.
write_manifests() {
  local work=$1 settings
  settings=$({ clang-tidy-22 --version | grep -i version && cat .clang-tidy; } | sha256sum)
  jq -r '[.[].reads[]] | unique[]' "$work/units.json" | xargs -r -d '\n' sha256sum >"$work/hashes"
  jq -r --arg settings "$settings" \
    '.[] | "unit \(.file)", "flags \($settings) \(.flags)", "reads \(.reads[])"' "$work/units.json" |
    awk -v work="$work" '
      FILENAME != "-" { hashed[substr($0, 67)] = $0; next }
      { rest = substr($0, length($1) + 2) }
      $1 == "unit" { close(manifest); manifest = sprintf("%s/%04d.manifest", work, ++count) }
      { print ($1 == "reads" ? hashed[rest] : rest) > manifest }' "$work/hashes" -
}

# tidy_unit MANIFEST
# A verdict is what clang-tidy printed: an empty one is a pass.
tidy_unit() {
  local manifest=$1 file key verdict output status=0
  IFS= read -r file <"$manifest"
  key=$(sha256sum <"$manifest")
  verdict=$TIDY_CACHE/${key%% *}
  if [[ -f $verdict ]]; then
    touch "$verdict"
    output=$(<"$verdict")
  else
    output=$(clang-tidy-22 --quiet --config-file=.clang-tidy -p "${manifest%/*}" "$file" 2>&1) ||
      status=$?
    if ((status == 0)); then
      output=
    else
      output=$(grep -v ' generated\.$' <<<"${output//"$ROOT/"/}")
      : "${output:=$file: clang-tidy exited with status $status}"
    fi
    # Neither a crash nor a verdict on files that changed meanwhile is worth keeping.
    if ((status <= 1)) && tail -n +3 "$manifest" | sha256sum --check --status; then
      printf '%s' "$output" >"$verdict.$$" && mv "$verdict.$$" "$verdict"
    fi
  fi
  [[ -z $output ]] || { printf '%s\n' "$output" && return 1; }
}

# run_clang_tidy WORK FILE...
# The files are relative to $ROOT, which is the working directory.
run_clang_tidy() {
  local work=$1 status=0
  generate_headers
  scan_units "$@" || status=1
  write_manifests "$work" || return 1
  mkdir -p "$TIDY_CACHE"
  find "$TIDY_CACHE" -type f -mtime +$TIDY_CACHE_DAYS -delete
  export -f tidy_unit
  # shellcheck disable=SC2016  # The inner shell expands it.
  find "$work" -name '*.manifest' | sort | ROOT=$ROOT TIDY_CACHE=$TIDY_CACHE \
    xargs -r -d '\n' -n 1 -P "$(nproc)" bash -c 'tidy_unit "$1"' tidy || status=1
  return $status
}
