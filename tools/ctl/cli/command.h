#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tools/ctl/cli/command_tree.h"
#include "tools/ctl/cli/invocation.h"
#include "tools/ctl/text/exit.h"

namespace bulkhead::ctl {

// A handle to a command or a group of them. A group's flags are also those of its commands, and
// can be given as ETCDCTL_* variables.
class Command {
 public:
  static constexpr size_t kAny = SIZE_MAX;

  explicit Command(CommandNode& node) : node_(&node) {}

  // Adds a subcommand, or returns the existing subcommand of that name.
  Command Add(const std::string& name, const std::string& help);
  // The heading in the help for the commands added from now on. Only etcdctl's commands may be
  // shortened to a prefix, so that ours never make a script's abbreviation ambiguous.
  Command& Section(const std::string& title, bool is_etcdctls = true);
  // More help, in the form of manual::Outline::details.
  Command& Details(const std::string& text);

  // `names` is "--flag" or "-f,--flag", or a bare word for a positional argument. `value` holds the
  // default, and must last as long as the action. T is bool, std::string, int64_t, uint64_t,
  // Duration or std::vector<std::string>, which a flag splits at commas.
  template <typename T>
  Command& Option(const std::string& names, T& value, const std::string& help);
  // The same, for an option that must be given.
  template <typename T>
  Command& Required(const std::string& names, T& value, const std::string& help);
  // These four concern the option added last. Choices are for completion, and are not enforced.
  Command& Choices(std::vector<std::string> choices);
  Command& Secret();
  Command& NotEmpty();
  Command& RecordsPresence(bool& given);

  // For a command that reads Invocation::words itself.
  Command& Takes(const std::string& usage, size_t least, size_t most);
  // Accepts and ignores extra arguments, as some of etcdctl's commands do.
  Command& IgnoresWords() { return Takes("", 0, kAny); }

  void Does(Action action);

 private:
  CommandNode* node_;
};

}  // namespace bulkhead::ctl
