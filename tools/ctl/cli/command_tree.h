#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "shared/manual/outline.h"
#include "tools/ctl/cli/command.h"

// What is behind a Command, for the parser and the help.
namespace bulkhead::ctl {

struct Option : manual::Flag {
  // False if the text is not a value of the option's type.
  std::function<bool(const std::string& text)> set;
  std::function<std::string()> get;
  bool is_positional = false;
  bool is_list = false;
  bool is_required = false;
  bool is_secret = false;
  bool may_be_empty = true;
  bool is_given = false;
};

struct Node {
  // "bulkheadctl lease grant".
  std::string Path() const { return parent == nullptr ? name : parent->Path() + " " + name; }
  // Null if no command, or more than one, has this name or prefix.
  Node* FindCommand(const std::string& word);

  std::string name;
  std::string help;
  std::string details;
  std::string usage;
  std::string section;
  bool may_be_shortened = true;
  size_t words_min = 0;
  size_t words_max = 0;
  std::vector<Option> options;
  Command::Action action;
  Node* parent = nullptr;
  std::list<Node> commands;
  std::string next_section = "Commands";
  bool next_may_be_shortened = true;
};

struct Parsed {
  Node* command;
  bool wants_help = false;
};

// Sets the flags given, and the invocation's words. The rules are etcdctl's: flags go anywhere
// before "--", a switch takes a value only after "=", and any other flag takes the next word
// whatever it looks like. `parsed.command` is set even on failure.
absl::Status Parse(std::vector<std::string> arguments, Parsed& parsed, Invocation& invocation);
// Sets the flags of the groups above `command` from their ETCDCTL_* variables.
absl::Status ReadEnvironment(Node& command);
std::string VariableOf(const Option& option);
// Checks the number of words and the required flags, and sets the positional options.
absl::Status BindWords(Node& command, const std::vector<std::string>& words);

std::string HelpText(const Node& command);
// help, options, completion and manual.
void AddHelpCommands(Node& root);

}  // namespace bulkhead::ctl
