// Each script holds the same three tables, keyed by a command's path: its subcommands, its flags,
// and the choices of each flag that takes a value. It walks the words typed so far to find the
// path.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <map>

#include "shared/manual/outline.h"

namespace bulkhead::manual {
namespace {

// Keys are "commands/lease", "flags/lease/grant" and "values/get/--order". No key or word needs
// quoting.
using Table = std::map<std::string, std::vector<std::string>>;

void Collect(const Outline& command, const std::string& path, Table& table) {
  std::vector<std::string>& flags = table["flags" + path];
  for (const Flag& flag : command.flags) {
    flags.push_back("--" + flag.name);
    if (flag.value_name.empty()) continue;
    table[absl::StrCat("values", path, "/--", flag.name)] = flag.choices;
    if (flag.letter != 0) table["values" + path + "/-" + flag.letter] = flag.choices;
  }
  for (const Outline& child : command.commands) {
    table["commands" + path].push_back(child.name);
    Collect(child, path + "/" + child.name, table);
  }
}

constexpr const char* kBash = R"sh(# bash completion for @NAME@
_@NAME@() {
  local -A table=(
@TABLE@  )
  local -a words
  # Not COMP_WORDS, which is also split at "=" and ":".
  read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
  [[ ${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && words+=('')
  local current=${words[-1]} at='' word flag='' level offer='' flags=${table[flags]}
  local -a levels=('')
  for word in "${words[@]:1:${#words[@]}-2}"; do
    if [[ -n $flag ]]; then
      flag=''
    elif [[ $word == -- ]]; then
      return
    elif [[ $word == -* ]]; then
      for level in "${levels[@]}"; do
        [[ -n ${table[values$level/$word]+set} ]] && flag=$word
      done
    elif [[ -n ${table[flags$at/$word]+set} ]]; then
      at+=/$word
      levels+=("$at")
      flags+=" ${table[flags$at]}"
    fi
  done
  [[ -z $flag && $current == -*=* ]] && flag=${current%%=*} current=${current#*=}
  if [[ -n $flag ]]; then
    for level in "${levels[@]}"; do offer+=" ${table[values$level/$flag]-}"; done
  elif [[ $current == -* ]]; then
    offer="$flags --help"
  else
    offer=${table[commands$at]-}
  fi
  mapfile -t COMPREPLY < <(compgen -W "$offer" -- "$current")
}
complete -o default -F _@NAME@ @NAME@
)sh";

constexpr const char* kZsh = R"sh(#compdef @NAME@
_@NAME@() {
  local -A table=(
@TABLE@  )
  local at='' word flag='' level key
  local -a levels=('') offer=()
  for word in "${(@)words[2,CURRENT-1]}"; do
    if [[ -n $flag ]]; then
      flag=''
    elif [[ $word == -- ]]; then
      _files
      return
    elif [[ $word == -* ]]; then
      for level in "${levels[@]}"; do
        key=values$level/$word
        [[ -n ${table[$key]+set} ]] && flag=$word
      done
    elif key=flags$at/$word; [[ -n ${table[$key]+set} ]]; then
      at+=/$word
      levels+=("$at")
    fi
  done
  if [[ -z $flag && $PREFIX == -*=* ]]; then
    flag=${PREFIX%%=*}
    compset -P 1 '*='
  fi
  if [[ -n $flag ]]; then
    for level in "${levels[@]}"; do offer+=(${=table[values$level/$flag]}); done
  elif [[ $PREFIX == -* ]]; then
    offer=(--help)
    for level in "${levels[@]}"; do offer+=(${=table[flags$level]}); done
  else
    offer=(${=table[commands$at]})
  fi
  if (($#offer)); then compadd -- $offer; else _files; fi
}
if [[ $funcstack[1] == _@NAME@ ]]; then _@NAME@ "$@"; else compdef _@NAME@ @NAME@; fi
)sh";

constexpr const char* kFish = R"sh(# fish completion for @NAME@
function __@NAME@_look_up
  switch $argv[1]
@TABLE@    case '*'
      return 1
  end
  return 0
end

function __@NAME@_offer
  set -l current (commandline -ct)
  set -l at ''
  set -l levels ''
  set -l flag ''
  set -l before ''
  for word in (commandline -opc)[2..]
    if test -n "$flag"
      set flag ''
    else if string match -q -- '-*' $word
      for level in $levels
        __@NAME@_look_up "values$level/$word" >/dev/null; and set flag $word
      end
    else if __@NAME@_look_up "flags$at/$word" >/dev/null
      set at $at/$word
      set -a levels $at
    end
  end
  if test -z "$flag"; and string match -q -- '-*=*' $current
    set flag (string split -m1 -- = $current)[1]
    set before $flag=
  end
  set -l offer
  if test -n "$flag"
    for level in $levels
      set -a offer $before(__@NAME@_look_up "values$level/$flag")
    end
  else if string match -q -- '-*' $current
    set offer --help
    for level in $levels
      set -a offer (__@NAME@_look_up "flags$level")
    end
  else
    set offer (__@NAME@_look_up "commands$at")
  end
  set -q offer[1]; and printf '%s\n' $offer
end
complete -c @NAME@ -f -n '__@NAME@_offer >/dev/null' -a '(__@NAME@_offer)'
)sh";

constexpr const char* kPowerShell = R"sh(# PowerShell completion for @NAME@
Register-ArgumentCompleter -Native -CommandName '@NAME@' -ScriptBlock {
  param($current, $line, $cursor)
  $table = @{
@TABLE@  }
  $at = ''; $flag = ''; $levels = @('')
  foreach ($element in $line.CommandElements | Select-Object -Skip 1) {
    if ($element.Extent.EndOffset -ge $cursor) { break }
    $word = $element.Extent.Text
    if ($flag) {
      $flag = ''
    } elseif ($word.StartsWith('-')) {
      if ($levels.Where({ $table.ContainsKey("values$_/$word") })) { $flag = $word }
    } elseif ($table.ContainsKey("flags$at/$word")) {
      $at += "/$word"; $levels += $at
    }
  }
  $keys = if ($flag) { $levels.ForEach({ "values$_/$flag" }) }
    elseif ($current.StartsWith('-')) { $levels.ForEach({ "flags$_" }) }
    else { "commands$at" }
  $keys | ForEach-Object { -split "$($table[$_])" } | Where-Object { $_.StartsWith($current) }
}
)sh";

struct Dialect {
  const char* script;
  const char* row;
};

}  // namespace

std::optional<std::string> CompletionScript(const Outline& program, const std::string& shell) {
  const std::map<std::string, Dialect> dialects = {
      {"bash", {kBash, "    [@KEY@]='@WORDS@'\n"}},
      {"zsh", {kZsh, "    @KEY@ '@WORDS@'\n"}},
      {"fish", {kFish, "    case @KEY@\n      string split -n -- ' ' '@WORDS@'\n"}},
      {"powershell", {kPowerShell, "    '@KEY@' = '@WORDS@'\n"}}};
  const auto dialect = dialects.find(shell);
  if (dialect == dialects.end()) return std::nullopt;
  Table table;
  Collect(program, "", table);
  std::string rows;
  for (const auto& [key, words] : table) {
    rows += absl::StrReplaceAll(dialect->second.row,
                                {{"@KEY@", key}, {"@WORDS@", absl::StrJoin(words, " ")}});
  }
  return absl::StrReplaceAll(dialect->second.script, {{"@NAME@", program.name}, {"@TABLE@", rows}});
}

}  // namespace bulkhead::manual
