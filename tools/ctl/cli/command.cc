#include "tools/ctl/cli/command.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include <algorithm>
#include <type_traits>
#include <utility>

#include "shared/base/flag_text.h"
#include "shared/base/time.h"

namespace bulkhead::ctl {
namespace {

using Words = std::vector<std::string>;

void Bind(Option& option, bool& value) {
  option.set = [&value](const std::string& text) { return absl::SimpleAtob(text, &value); };
  option.get = [&value] { return value ? "true" : ""; };
}

void Bind(Option& option, std::string& value) {
  option.value_name = "TEXT";
  option.set = [&value](const std::string& text) {
    value = text;
    return true;
  };
  option.get = [&value] { return value; };
}

template <typename T>
requires std::is_integral_v<T>
void Bind(Option& option, T& value) {
  option.value_name = "NUMBER";
  option.set = [&value](const std::string& text) { return ParseInteger(text, 0, value); };
  option.get = [&value] { return value == 0 ? "" : absl::StrCat(value); };
}

void Bind(Option& option, Duration& value) {
  option.value_name = "DURATION";
  option.set = [&value](const std::string& text) {
    const std::optional<absl::Duration> parsed = ParseDuration(text);
    if (!parsed) return false;
    // So that adding it to the time cannot overflow.
    const absl::Duration century = absl::Hours(24 * 36500);
    value = absl::ToChronoNanoseconds(std::clamp(*parsed, -century, century));
    return true;
  };
  option.get = [&value] { return value == Duration::zero() ? "" : FormatDuration(value); };
}

void Bind(Option& option, Words& value) {
  option.value_name = "LIST";
  option.is_list = true;
  option.set = [&value, is_default = true,
                splits = !option.is_positional](const std::string& text) mutable {
    if (std::exchange(is_default, false)) value.clear();
    if (!splits) {
      value.push_back(text);
      return true;
    }
    for (std::string& item : SplitList(text)) value.push_back(std::move(item));
    return true;
  };
  option.get = [&value] { return absl::StrJoin(value, ","); };
}

template <typename T>
void AddOption(CommandNode& node, const std::string& names, T& value, const std::string& help,
               bool is_required) {
  Option& option = node.options.emplace_back();
  option.is_positional = !names.starts_with('-');
  option.name = option.is_positional ? names : names.substr(names.find("--") + 2);
  if (!option.is_positional && names[1] != '-') option.letter = names[1];
  option.help = help;
  option.is_required = is_required;
  Bind(option, value);
  option.default_value = option.get();
  if (!option.is_positional) return;
  const std::string word = absl::AsciiStrToUpper(names) + (option.is_list ? "..." : "");
  absl::StrAppend(&node.usage, node.usage.empty() ? "" : " ",
                  is_required ? word : "[" + word + "]");
  node.words_min += is_required ? 1 : 0;
  node.words_max = option.is_list ? Command::kAny : node.words_max + 1;
}

}  // namespace

Command Command::Add(const std::string& name, const std::string& help) {
  for (CommandNode& known : node_->commands) {
    if (known.name == name) return Command(known);
  }
  CommandNode& added = node_->commands.emplace_back();
  added.name = name;
  added.help = help;
  added.section = node_->next_section;
  added.may_be_shortened = node_->next_may_be_shortened;
  added.parent = node_;
  return Command(added);
}

Command& Command::Section(const std::string& title, bool is_etcdctls) {
  node_->next_section = title;
  node_->next_may_be_shortened = is_etcdctls;
  return *this;
}

Command& Command::Details(const std::string& text) {
  node_->details = text;
  return *this;
}

template <typename T>
Command& Command::Option(const std::string& names, T& value, const std::string& help) {
  AddOption(*node_, names, value, help, /*is_required=*/false);
  return *this;
}

template <typename T>
Command& Command::Required(const std::string& names, T& value, const std::string& help) {
  AddOption(*node_, names, value, help, /*is_required=*/true);
  return *this;
}

#define OPTION_TYPE(T)                                                           \
  template Command& Command::Option(const std::string&, T&, const std::string&); \
  template Command& Command::Required(const std::string&, T&, const std::string&)
OPTION_TYPE(bool);
OPTION_TYPE(std::string);
OPTION_TYPE(int64_t);
OPTION_TYPE(uint64_t);
OPTION_TYPE(Duration);
OPTION_TYPE(std::vector<std::string>);
#undef OPTION_TYPE

Command& Command::Choices(std::vector<std::string> choices) {
  node_->options.back().choices = std::move(choices);
  return *this;
}

Command& Command::Secret() {
  node_->options.back().is_secret = true;
  return *this;
}

Command& Command::NotEmpty() {
  node_->options.back().may_be_empty = false;
  return *this;
}

Command& Command::RecordsPresence(bool& given) {
  auto& set = node_->options.back().set;
  set = [&given, inner = set](const std::string& text) {
    given = true;
    return inner(text);
  };
  return *this;
}

Command& Command::Takes(const std::string& usage, size_t least, size_t most) {
  node_->usage = usage;
  node_->words_min = least;
  node_->words_max = most;
  return *this;
}

void Command::Does(Action action) { node_->action = std::move(action); }

}  // namespace bulkhead::ctl
