#include "supervisor/settings/flag_help.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "shared/base/status.h"
#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/flags.h"

namespace bulkhead::supervisor {
namespace {

constexpr size_t kHelpColumns = 80;
constexpr const char* kHelpIndent = "     ";

std::string Wrapped(const std::string& text) {
  std::string lines;
  std::string line = kHelpIndent;
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    if (line != kHelpIndent && line.size() + word.size() >= kHelpColumns) {
      absl::StrAppend(&lines, line, "\n");
      line = kHelpIndent;
    }
    absl::StrAppend(&line, " ", word);
  }
  return lines + line + "\n";
}

std::string Code(const std::string& text) { return text.empty() ? "" : "`" + text + "`"; }

}  // namespace

std::string Meaning(const Flag& flag) {
  switch (flag.support) {
    case Flag::Support::kWorks:
      return flag.help;
    case Flag::Support::kNoEffect:
      return "Does nothing: " + flag.help + ".";
    case Flag::Support::kRefused:
      return "Refused: " + flag.help + ".";
    case Flag::Support::kRenamed:
      return "Read as " + flag.help + ".";
  }
  return {};
}

std::string HelpText() {
  std::string text =
      "Usage: bulkhead [flags]\n"
      "       bulkhead gateway start [--help | flags]\n"
      "       bulkhead grpc-proxy start [--help | flags]\n\n"
      "Runs one member of a cluster that serves etcd's API. A flag may also be given as\n"
      "a variable: ETCD_DATA_DIR for --data-dir. Lists are separated by commas.\n";
  for (const FlagTopic& topic : FlagTopics()) {
    std::string entries;
    for (const Flag& flag : topic.flags) {
      if (!flag.is_listed) continue;
      absl::StrAppend(&entries, "  --", flag.name, flag.default_value.empty() ? "" : "=",
                      flag.default_value, "\n", Wrapped(Meaning(flag)));
    }
    if (!entries.empty()) absl::StrAppend(&text, "\n", ToAbsl(topic.title), ":\n", entries);
  }
  return text;
}

std::string FlagReference() {
  std::string text;
  for (const FlagTopic& topic : FlagTopics()) {
    absl::StrAppend(&text, "\n### ", ToAbsl(topic.title),
                    "\n\n| Flag | Default | Meaning |\n|---|---|---|\n");
    for (size_t i = 0; i < topic.flags.size(); ++i) {
      const Flag& flag = topic.flags[i];
      const bool is_retired = flag.support == Flag::Support::kNoEffect;
      std::string names = Code("--" + flag.name);
      // Those that do nothing for the same reason share a row.
      while (is_retired && i + 1 < topic.flags.size() && topic.flags[i + 1].help == flag.help)
        absl::StrAppend(&names, ", ", Code("--" + topic.flags[++i].name));
      std::string meaning =
          absl::StrReplaceAll(Meaning(flag), {{"|", "\\|"}, {"<", "\\<"}, {"*", "\\*"}});
      if (!is_retired && flag.YamlKey() != flag.name)
        absl::StrAppend(&meaning, " YAML: ", Code(flag.YamlKey()));
      absl::StrAppend(&text, "| ", names, " | ", flag.set ? Code(flag.default_value) : "", " | ",
                      meaning, " |\n");
    }
  }
  return text;
}

}  // namespace bulkhead::supervisor
