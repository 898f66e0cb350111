// CLI11 cannot follow these rules: it reads `--password -x` as two flags, and does not take a
// command's flags before the command.

#include "tools/ctl/cli/parser.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <unistd.h>

#include <cstdlib>
#include <set>

#include "shared/base/status.h"
#include "tools/ctl/text/exit.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

using Words = std::vector<std::string>;

constexpr const char* kVariablePrefix = "ETCDCTL_";

bool IsFlag(const std::string& word) { return word.size() > 1 && word[0] == '-'; }

// `spelling` is "--name" or "-n".
Option* FindFlag(CommandNode& command, const std::string& spelling) {
  for (CommandNode* node = &command; node != nullptr; node = node->parent) {
    for (Option& option : node->options) {
      if (option.is_positional) continue;
      if (spelling == "--" + option.name || spelling == std::string{'-', option.letter})
        return &option;
    }
  }
  return nullptr;
}

bool IsHelp(const std::string& spelling) { return spelling == "--help" || spelling == "-h"; }

absl::Status Set(Option& option, const std::string& source, const std::string& text) {
  option.is_given = true;
  if (text.empty() && !option.may_be_empty) return BadArguments(source + " is empty");
  if (option.set(text)) return absl::OkStatus();
  const std::string type = option.value_name.empty()         ? "true or false"
                           : option.value_name == "DURATION" ? "a duration, such as 5s"
                                                             : "a whole number in range";
  return absl::InvalidArgumentError(absl::StrCat(source, ": ", GoQuote(text), " is not ", type));
}

// Removes the command's names from `arguments`.
CommandNode& Descend(CommandNode& root, Words& arguments) {
  CommandNode* command = &root;
  for (size_t i = 0; i < arguments.size() && arguments[i] != "--";) {
    const std::string& word = arguments[i];
    if (IsFlag(word)) {
      // A flag that is not known yet may be the command's own, and is taken to have a value.
      const Option* flag = FindFlag(*command, word);
      const bool stands_alone = word[1] == '-' ? word.find('=') == word.npos : word.size() == 2;
      const bool is_switch = IsHelp(word) || (flag != nullptr && flag->value_name.empty());
      i += stands_alone && !is_switch ? 2 : 1;
    } else if (CommandNode* child = command->FindCommand(word)) {
      command = child;
      arguments.erase(arguments.begin() + static_cast<ptrdiff_t>(i));
    } else {
      break;
    }
  }
  return *command;
}

// Reads the flags in arguments[at], and moves `at` to the last word that they used.
absl::Status ParseFlags(const Words& arguments, size_t& at, Parsed& parsed) {
  const std::string& word = arguments[at];
  const bool is_long = word[1] == '-';
  for (size_t end = is_long ? std::min(word.find('='), word.size()) : 2; end <= word.size();
       ++end) {
    const std::string spelling = is_long ? word.substr(0, end) : std::string{'-', word[end - 1]};
    const std::string rest = word.substr(end);
    Option* flag = FindFlag(*parsed.command, spelling);
    if (flag == nullptr) {
      if (!IsHelp(spelling)) {
        return absl::InvalidArgumentError(
            absl::StrCat("unknown flag: ", spelling,
                         is_long ? "" : " (put -- before an argument that begins with a dash)"));
      }
      parsed.wants_help = true;
      if (is_long) break;
    } else if (rest.starts_with('=')) {
      return Set(*flag, spelling, rest.substr(1));
    } else if (flag->value_name.empty()) {
      RETURN_IF_ERROR(Set(*flag, spelling, "true"));
    } else if (!rest.empty()) {
      return Set(*flag, spelling, rest);
    } else if (++at < arguments.size()) {
      return Set(*flag, spelling, arguments[at]);
    } else {
      return absl::InvalidArgumentError("flag needs an argument: " + spelling);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Parse(Words arguments, Parsed& parsed, Invocation& invocation) {
  parsed.command = &Descend(*parsed.command, arguments);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (invocation.words_before_end || !IsFlag(arguments[i])) {
      if (!parsed.command->action)
        return absl::InvalidArgumentError("unknown command " + GoQuote(arguments[i]));
      invocation.words.push_back(arguments[i]);
    } else if (arguments[i] == "--") {
      invocation.words_before_end = invocation.words.size();
    } else {
      RETURN_IF_ERROR(ParseFlags(arguments, i, parsed));
    }
  }
  return absl::OkStatus();
}

std::string VariableOf(const Option& option) {
  return kVariablePrefix + absl::AsciiStrToUpper(absl::StrReplaceAll(option.name, {{"-", "_"}}));
}

absl::Status ReadEnvironment(CommandNode& command) {
  std::set<std::string> known = {"ETCDCTL_API", "ETCDCTL_CLUSTER", "ETCDCTL_WATCH_KEY",
                                 "ETCDCTL_WATCH_RANGE_END"};
  for (CommandNode* group = command.parent; group != nullptr; group = group->parent) {
    for (Option& option : group->options) {
      const std::string variable = VariableOf(option);
      known.insert(variable);
      const char* value = std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe)
      if (value == nullptr || *value == '\0') continue;
      if (option.is_given) {
        Warn(absl::StrCat("--", option.name, " overrides ", variable));
      } else {
        RETURN_IF_ERROR(Set(option, variable, value));
      }
    }
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (name.starts_with(kVariablePrefix) && !known.contains(name))
      Warn("unrecognized environment variable " + name);
  }
  return absl::OkStatus();
}

absl::Status BindWords(CommandNode& command, const Words& words) {
  if (words.size() < command.words_min || words.size() > command.words_max) {
    return BadArguments(absl::StrCat(words.size() < command.words_min ? "too few" : "too many",
                                     " arguments: ", command.Path(), " takes ",
                                     command.usage.empty() ? "none" : command.usage));
  }
  size_t next = 0;
  for (Option& option : command.options) {
    while (option.is_positional && next < words.size() && (option.is_list || !option.is_given))
      RETURN_IF_ERROR(OrExit(kExitBadArguments, Set(option, option.name, words[next++])));
    if (option.is_required && !option.is_given)
      return BadArguments(absl::StrCat("--", option.name, " is required"));
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::ctl
