#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "shared/manual/outline.h"
#include "tools/ctl/cli/invocation.h"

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

struct CommandNode {
  // "bulkheadctl lease grant".
  std::string Path() const { return parent == nullptr ? name : parent->Path() + " " + name; }
  // Null if no command, or more than one, has this name or prefix.
  CommandNode* FindCommand(const std::string& word);

  std::string name;
  std::string help;
  std::string details;
  std::string usage;
  std::string section;
  bool may_be_shortened = true;
  size_t words_min = 0;
  size_t words_max = 0;
  std::vector<Option> options;
  Action action;
  CommandNode* parent = nullptr;
  std::list<CommandNode> commands;
  std::string next_section = "Commands";
  bool next_may_be_shortened = true;
};

}  // namespace bulkhead::ctl
