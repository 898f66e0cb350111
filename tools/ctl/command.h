#pragma once

#include <absl/status/status.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tools/ctl/connection_flags.h"

namespace CLI {
class App;
}

namespace bulkhead::ctl {

// The flags that every command takes, before or after its name, or from ETCDCTL_* variables.
struct Globals {
  std::string write_out = "simple";
  ConnectionFlags connection;
};

// A command or a group of them. It keeps CLI11, which is slow to compile, in one file.
class Command {
 public:
  // An error is printed, and the program exits with status 1.
  using Action = std::function<absl::Status(const Globals&)>;

  Command(CLI::App& app, Action& chosen) : app_(&app), chosen_(&chosen) {}

  // Returns the one of that name if it has been added already.
  Command Add(const std::string& name, const std::string& help);

  // `names` is "--flag" or "-f,--flag", or a bare word for a positional argument. `value` holds the
  // default, and must last as long as the action. T is bool, std::string, int64_t, uint64_t,
  // Duration or std::vector<std::string>.
  template <typename T>
  Command& Option(const std::string& names, T& value, const std::string& help);
  // The same, for one that must be given.
  template <typename T>
  Command& Required(const std::string& names, T& value, const std::string& help);

  void Does(Action action);

 private:
  CLI::App* app_;
  Action* chosen_;
};

// Parses the command line with the commands that `add_commands` adds, and runs the one chosen.
int Run(int argc, char** argv, const std::function<void(Command root)>& add_commands);

}  // namespace bulkhead::ctl
