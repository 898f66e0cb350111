#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/ctl/cli/connection_flags.h"
#include "tools/ctl/text/exit.h"

namespace bulkhead::ctl {

struct Node;

// The flags that every command takes, before or after its name, or from ETCDCTL_* variables.
struct Globals {
  std::string write_out = "simple";
  bool hex = false;
  ConnectionFlags connection;
};

struct Invocation : Globals {
  std::vector<std::string> words;          // The arguments that are not flags.
  std::optional<size_t> words_before_end;  // How many came before "--", if that was given.
};

// A handle to a command or a group of them. A group's flags are also those of its commands, and
// can be given as ETCDCTL_* variables.
class Command {
 public:
  // An error is printed, and the program exits with its ExitCode.
  using Action = std::function<absl::Status(const Invocation&)>;
  static constexpr size_t kAny = SIZE_MAX;

  explicit Command(Node& node) : node_(&node) {}

  // Returns the one of that name if it has been added already.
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
  // The same, for one that must be given.
  template <typename T>
  Command& Required(const std::string& names, T& value, const std::string& help);
  // These four concern the option added last. Choices are for completion, and are not enforced.
  Command& Choices(std::vector<std::string> choices);
  Command& Secret();
  Command& NotEmpty();
  Command& RecordsPresence(bool& given);

  // For a command that reads Invocation::words itself.
  Command& Takes(const std::string& usage, size_t least, size_t most);
  // As some of etcdctl's commands do.
  Command& IgnoresWords() { return Takes("", 0, kAny); }

  void Does(Action action);

 private:
  Node* node_;
};

using AddCommandsFunction = std::function<void(Command root)>;

// Parses the command line with the commands that `add_commands` adds, and runs the one chosen.
int Run(int argc, char** argv, const AddCommandsFunction& add_commands);

// The same for a line of input, which has no global flags. An error in parsing has no exit code.
absl::Status RunLine(const std::vector<std::string>& words,
                     const AddCommandsFunction& add_commands);

}  // namespace bulkhead::ctl
