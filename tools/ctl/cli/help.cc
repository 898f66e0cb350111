#include "tools/ctl/cli/help.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "shared/manual/outline.h"
#include "tools/ctl/cli/command.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

constexpr size_t kColumnsMax = 100;

using Rows = std::vector<std::pair<std::string, std::string>>;

std::string Columns(const std::string& title, const Rows& rows, size_t width = 0) {
  if (rows.empty()) return "";
  for (const auto& row : rows) width = std::max(width, row.first.size());
  std::string out = "\n" + title + ":\n";
  for (const auto& [name, help] : rows) {
    out += Wrap("  " + name + std::string(width - name.size() + 2, ' '), help, kColumnsMax);
  }
  return out;
}

void AddFlagRows(const CommandNode& node, Rows& rows) {
  for (const Option& flag : node.options) {
    if (flag.is_positional) continue;
    rows.emplace_back(
        absl::StrCat(flag.letter == 0 ? "    " : std::string{'-', flag.letter, ',', ' '}, "--",
                     flag.name, flag.value_name.empty() ? "" : " ", flag.value_name),
        flag.help + (flag.default_value.empty() ? "" : " Default: " + flag.default_value));
  }
}

manual::Outline Describe(const CommandNode& node) {
  manual::Outline outline{node.name, node.usage, node.help, node.details};
  for (const Option& option : node.options) {
    if (option.is_positional) {
      absl::StrAppend(&outline.details, "\n\n", absl::AsciiStrToUpper(option.name), ": ",
                      option.help);
    } else {
      outline.flags.push_back(static_cast<const manual::Flag&>(option));
    }
  }
  for (const CommandNode& command : node.commands) outline.commands.push_back(Describe(command));
  return outline;
}

std::string ManPage(const CommandNode& root) {
  manual::Outline outline = Describe(root);
  outline.usage = "COMMAND [ARGUMENTS] [FLAGS]";
  outline.help = "the command line for Bulkhead and etcd";
  outline.details =
      "It has every command of etcdctl 3.7, with the same flags, output and exit codes, and "
      "commands of its own for a member on this host and for a stopped member's files.";
  return manual::ManPage(
      outline,
      {{"ENVIRONMENT",
        "Each flag under OPTIONS has a variable: ETCDCTL_DIAL_TIMEOUT for --dial-timeout. The flag "
        "wins if both are given."},
       {"EXIT STATUS",
        "  0    Success.\n  1    The request failed, or a flag is unknown.\n"
        "  2    Signing in failed, or a lease could not be read or renewed.\n"
        "  3    Bad standard input.\n  4    A flag's value or an output format is not supported.\n"
        "  5    A watch or a snapshot was cut short, or doctor found something critical.\n"
        "  6    The output could not be written.\n  128  Bad arguments."},
       {"SEE ALSO", "bulkhead(1)"}});
}

}  // namespace

std::string HelpText(const CommandNode& command) {
  std::string text =
      absl::StrCat(command.help, "\n\nUsage:\n  ", command.Path(), command.action ? "" : " COMMAND",
                   command.usage.empty() ? "" : " ", command.usage, " [FLAGS]\n");
  for (const absl::string_view part : absl::StrSplit(command.details, "\n\n", absl::SkipEmpty())) {
    absl::StrAppend(&text, "\n",
                    absl::StartsWith(part, " ") ? absl::StrCat(part, "\n")
                                                : Wrap("", std::string(part), kColumnsMax));
  }
  size_t width = 0;
  for (const CommandNode& child : command.commands) width = std::max(width, child.name.size());
  for (auto child = command.commands.begin(); child != command.commands.end();) {
    const std::string& section = child->section;
    Rows rows;
    for (; child != command.commands.end() && child->section == section; ++child)
      rows.emplace_back(child->name, child->help);
    text += Columns(section, rows, width);
  }
  Rows arguments;
  for (const Option& option : command.options) {
    if (option.is_positional)
      arguments.emplace_back(absl::AsciiStrToUpper(option.name), option.help);
  }
  Rows flags;
  for (const CommandNode* node = &command; node->parent != nullptr; node = node->parent)
    AddFlagRows(*node, flags);
  return absl::StrCat(text, Columns("Arguments", arguments), Columns("Flags", flags),
                      "\n`bulkheadctl options` lists the flags that every command takes.\n");
}

void AddHelpCommands(CommandNode& root) {
  Command group(root);
  group.Section("Help");
  group.Add("help", "Explain a command.")
      .Takes("[COMMAND...]", 0, Command::kAny)
      .Does([&root](const Invocation& call) {
        CommandNode* topic = &root;
        for (const std::string& word : call.words) {
          topic = topic->FindCommand(word);
          if (topic == nullptr) return Exit(kExitError, "unknown command " + GoQuote(word));
        }
        std::cout << HelpText(*topic);
        return absl::OkStatus();
      });
  group.Add("options", "List the flags that every command takes.")
      .IgnoresWords()
      .Does([&root](const Invocation& /*call*/) {
        Rows flags;
        AddFlagRows(root, flags);
        std::cout << "Each has a variable, such as ETCDCTL_DIAL_TIMEOUT for --dial-timeout.\n"
                  << Columns("Flags", flags);
        return absl::OkStatus();
      });
  group.Add("completion", "Print a shell's completion script.")
      .Takes("bash|zsh|fish|powershell", 0, Command::kAny)
      .Does([&root](const Invocation& call) {
        const auto script =
            manual::CompletionScript(Describe(root), call.words.size() == 1 ? call.words[0] : "");
        if (!script) return Exit(kExitError, "name one shell: bash, zsh, fish or powershell");
        std::cout << *script;
        return absl::OkStatus();
      });
  group.Section("Help", /*is_etcdctls=*/false)
      .Add("manual", "Print the man page.")
      .Does([&root](const Invocation& /*call*/) {
        std::cout << ManPage(root);
        return absl::OkStatus();
      });
}

}  // namespace bulkhead::ctl
