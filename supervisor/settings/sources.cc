#include "supervisor/settings/sources.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "supervisor/settings/config_file.h"
#include "supervisor/settings/environment_file.h"
#include "supervisor/settings/flag_values.h"
#include "supervisor/settings/suggest.h"

namespace bulkhead::supervisor {
namespace {

using Variables = std::map<std::string, RawSetting>;  // By their own names.

constexpr const char* kEnvironmentFile = "environment-file";
constexpr const char* kConfigFile = "config-file";
constexpr const char* kArgumentsVariable = "DAEMON_ARGS";  // Of Debian's /etc/default/etcd.

template <typename Spelling>
std::string SuggestFlag(std::string_view word, Spelling spelling) {
  std::vector<std::string> known;
  for (const Flag& flag : FlagTable()) {
    if (flag.is_listed) known.push_back(spelling(flag));
  }
  return Suggest(word, known);
}

std::string Overridden(const RawSetting& loser, const RawSetting& winner) {
  return absl::StrCat(loser.Source(), " is ignored because ", winner.Source(), " is given");
}

// Adds a value, unless a source that takes precedence has already set the flag.
void AddWeaker(RawSettings& raw, const std::string& name, const RawSetting& weaker,
               Warnings& warnings) {
  const auto [winner, is_new] = raw.try_emplace(name, weaker);
  if (!is_new) warnings.push_back(Overridden(weaker, winner->second));
}

void AddArgument(RawSettings& raw, const Flag& flag, const RawSetting& argument,
                 Warnings& warnings) {
  const auto [earlier, is_new] = raw.try_emplace(flag.name, argument);
  if (is_new || earlier->second.value == argument.value) return;
  if (flag.name == kEnvironmentFile) {
    absl::StrAppend(&earlier->second.value, ",", argument.value);
  } else {
    warnings.push_back(argument.Source() + " is given twice, and the last one counts");
    earlier->second = argument;
  }
}

// Go's syntax, which CLI11 cannot be made to follow: one dash or two, "--flag=" for an empty value,
// and a boolean that never takes the next word.
absl::Status ReadArguments(const std::vector<std::string>& arguments, const std::string& place,
                           RawSettings& raw, Warnings& warnings) {
  const std::string where = place.empty() ? "" : place + ": ";
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::string_view word = arguments[i];
    if (word == "--" && i + 1 == arguments.size()) break;
    if (word.size() < 2 || !word.starts_with('-') || word == "--") {
      return absl::FailedPreconditionError(where + Quote(word) +
                                           " is not a flag (a boolean is written --flag=false)");
    }
    word.remove_prefix(word.starts_with("--") ? 2 : 1);
    const size_t equals = word.find('=');
    const std::string_view name = word.substr(0, equals);
    const Flag* flag = FindFlag(name == "h" ? "help" : name);
    RawSetting argument{absl::StrCat("--", ToAbsl(name)), place, "true"};
    if (flag == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat(where, "flag provided but not defined: ", Quote(argument.key),
                       SuggestFlag(name, [](const Flag& each) { return "--" + each.name; })));
    }
    if (equals != std::string_view::npos) {
      argument.value = word.substr(equals + 1);
    } else if (!flag->is_bool) {
      if (++i == arguments.size())
        return absl::InvalidArgumentError(argument.Source() + " needs a value");
      argument.value = arguments[i];
    }
    AddArgument(raw, *flag, argument, warnings);
  }
  return absl::OkStatus();
}

absl::Status ReadEnvironmentFiles(const std::string& list, Variables& variables,
                                  Warnings& warnings) {
  std::vector<std::string> paths;
  RETURN_IF_ERROR(ParseValue(list, paths));
  for (const std::string& path : paths) {
    const bool is_optional = path.starts_with('-');
    const auto assignments = ReadEnvironmentFile(path.substr(is_optional ? 1 : 0), warnings);
    if (is_optional && absl::IsNotFound(assignments.status())) continue;
    // systemd may have read it for us, as root.
    if (is_optional && absl::IsPermissionDenied(assignments.status())) {
      warnings.push_back(
          absl::StrCat(assignments.status().message(), "; a reload will not see changes to it"));
      continue;
    }
    RETURN_IF_ERROR(assignments.status());
    Variables in_file;
    for (const RawSetting& variable : *assignments) {
      if (variable.key == FindFlag(kEnvironmentFile)->Variable())
        return absl::InvalidArgumentError(variable.Source() + ": it cannot be set in this file");
      const auto [earlier, is_new] = in_file.try_emplace(variable.key, variable);
      if (!is_new) warnings.push_back(Overridden(earlier->second, variable));
      variables[variable.key] = earlier->second = variable;
    }
  }
  return absl::OkStatus();
}

absl::Status AddDaemonArguments(const RawSetting& variable, RawSettings& raw, Warnings& warnings) {
  const auto words = SplitWords(variable);
  RETURN_IF_ERROR(words.status());
  RawSettings extra;
  RETURN_IF_ERROR(ReadArguments(*words, variable.Source(), extra, warnings));
  for (const auto& [name, argument] : extra) {
    if (FindFlag(name)->is_command && name != kConfigFile)
      return absl::InvalidArgumentError(argument.Source() + ": it cannot be set in this file");
    AddWeaker(raw, name, argument, warnings);
  }
  return absl::OkStatus();
}

void AddVariables(const Variables& variables, RawSettings& raw, Warnings& warnings) {
  for (const auto& [name, variable] : variables) {
    if (variable.value.empty()) continue;
    const auto flag =
        std::find_if(FlagTable().begin(), FlagTable().end(),
                     [&key = name](const Flag& each) { return each.Variable() == key; });
    if (flag != FlagTable().end()) {
      AddWeaker(raw, flag->name, variable, warnings);
    } else {
      warnings.push_back(RawSetting{Quote(name), variable.place, ""}.Source() +
                         " is not a setting, and is ignored" +
                         SuggestFlag(name, [](const Flag& each) { return each.Variable(); }));
    }
  }
}

absl::Status AddEnvironment(const std::vector<std::string>& environment, RawSettings& raw,
                            Warnings& warnings) {
  Variables variables;
  for (const std::string& entry : environment) {
    const size_t equals = entry.find('=');
    if (equals == std::string::npos) continue;
    const std::string name = entry.substr(0, equals);
    if (!name.starts_with("ETCD_") && name != kArgumentsVariable) continue;
    variables[name] = {name, "", entry.substr(equals + 1)};
  }
  if (const auto files = variables.extract(FindFlag(kEnvironmentFile)->Variable()))
    AddVariables({{files.key(), files.mapped()}}, raw, warnings);
  if (const auto files = raw.find(kEnvironmentFile); files != raw.end())
    RETURN_IF_ERROR(ReadEnvironmentFiles(files->second.value, variables, warnings));
  // Other programs use this variable too, so it counts only if an environment file is given.
  if (const auto arguments = variables.extract(kArgumentsVariable);
      arguments && raw.contains(kEnvironmentFile))
    RETURN_IF_ERROR(AddDaemonArguments(arguments.mapped(), raw, warnings));
  AddVariables(variables, raw, warnings);
  return absl::OkStatus();
}

// As in etcd, the file takes the place of every other source.
absl::Status UseConfigFile(RawSettings& raw, Warnings& warnings) {
  const auto path = raw.find(kConfigFile);
  if (path == raw.end() || path->second.value.empty()) return absl::OkStatus();
  absl::StatusOr<RawSettings> in_file = ReadConfigFile(path->second.value, warnings);
  RETURN_IF_ERROR(in_file.status());
  for (const auto& [name, other] : raw) {
    if (FindFlag(name)->is_command) {
      in_file->emplace(name, other);
    } else {
      warnings.push_back(Overridden(other, path->second));
    }
  }
  raw = *std::move(in_file);
  return absl::OkStatus();
}

absl::Status MoveToSuccessors(RawSettings& raw, Warnings& warnings) {
  for (const Flag& flag : FlagTable()) {
    if (flag.support != Flag::Support::kRenamed) continue;
    const auto old = raw.extract(flag.name);
    if (!old) continue;
    const RawSetting& setting = old.mapped();
    warnings.push_back(absl::StrCat(setting.Source(), " is deprecated: use ", flag.help));
    if (FindFlag(flag.successor) != nullptr) {
      AddWeaker(raw, flag.successor, setting, warnings);
      continue;
    }
    if (bool unused = false; !ParseValue(setting.value, unused).ok())
      return absl::InvalidArgumentError(setting.Source() + ": expected true or false");
    // First in the list, so that the gate itself wins.
    RawSetting& gates =
        raw.try_emplace("feature-gates", RawSetting{setting.key, setting.place, ""}).first->second;
    gates.value = absl::StrCat(flag.successor, "=", setting.value, ",", gates.value);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RawSettings> GatherRawSettings(const std::vector<std::string>& arguments,
                                              const std::vector<std::string>& environment,
                                              Warnings& warnings) {
  RawSettings raw;
  RETURN_IF_ERROR(ReadArguments(arguments, "", raw, warnings));
  // A broken file must not hide the help.
  for (const char* name : {"help", "version"}) {
    bool wanted = false;
    const auto found = raw.find(name);
    if (found != raw.end() && ParseValue(found->second.value, wanted).ok() && wanted)
      return RawSettings{*found};
  }
  RETURN_IF_ERROR(AddEnvironment(environment, raw, warnings));
  RETURN_IF_ERROR(UseConfigFile(raw, warnings));
  RETURN_IF_ERROR(MoveToSuccessors(raw, warnings));
  return raw;
}

}  // namespace bulkhead::supervisor
