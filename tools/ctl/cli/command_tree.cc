#include "tools/ctl/cli/command_tree.h"

namespace bulkhead::ctl {

CommandNode* CommandNode::FindCommand(const std::string& word) {
  std::vector<CommandNode*> longer;
  for (CommandNode& command : commands) {
    if (command.name == word) return &command;
    if (command.may_be_shortened && command.name.starts_with(word)) longer.push_back(&command);
  }
  return longer.size() == 1 && !word.empty() ? longer.front() : nullptr;
}

}  // namespace bulkhead::ctl
