#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "shared/base/version.h"
#include "shared/manual/outline.h"

namespace bulkhead::manual {
namespace {

// The first escape keeps a leading dot from being read as a request.
std::string Roff(absl::string_view text) {
  return "\\&" + absl::StrReplaceAll(text, {{"\\", "\\e"},
                                            {"-", "\\-"},
                                            {"'", "\\(aq"},
                                            {"`", "\\(ga"},
                                            {"\"", "\\(dq"},
                                            {"\n", "\n\\&"}});
}

void AddParagraphs(const std::string& text, std::string& page) {
  for (const absl::string_view paragraph : absl::StrSplit(text, "\n\n", absl::SkipEmpty())) {
    const bool is_literal = absl::StartsWith(paragraph, " ");
    absl::StrAppend(&page, ".PP\n", is_literal ? ".nf\n" : "", Roff(paragraph), "\n",
                    is_literal ? ".fi\n" : "");
  }
}

void AddFlags(const std::vector<Flag>& flags, std::string& page) {
  std::string section;
  for (const Flag& flag : flags) {
    if (std::exchange(section, flag.section) != flag.section)
      absl::StrAppend(&page, ".SS ", Roff(section), "\n");
    const std::string letter = flag.letter == 0 ? "" : std::string{'-', flag.letter, ',', ' '};
    absl::StrAppend(&page, ".TP\n\\fB", Roff(letter + "--" + flag.name), "\\fR");
    if (!flag.value_name.empty()) absl::StrAppend(&page, "=\\fI", Roff(flag.value_name), "\\fR");
    absl::StrAppend(&page, "\n", Roff(flag.help), "\n");
    if (!flag.default_value.empty())
      absl::StrAppend(&page, "Default: ", Roff(flag.default_value), "\n");
  }
}

void AddCommands(const Outline& parent, const std::string& path, std::string& page) {
  for (const Outline& command : parent.commands) {
    const std::string name = path + command.name;
    absl::StrAppend(&page, ".SS ", Roff(name + " " + command.usage), "\n", Roff(command.help),
                    "\n");
    AddParagraphs(command.details, page);
    AddFlags(command.flags, page);
    AddCommands(command, name + " ", page);
  }
}

}  // namespace

std::string ManPage(const Outline& program, const Sections& last_sections) {
  std::string page = absl::StrCat(".TH ", absl::AsciiStrToUpper(program.name),
                                  " 1 \"\" \"Bulkhead ", kVersion, "\"\n.nh\n.ad l\n.SH NAME\n",
                                  program.name, " \\- ", Roff(program.help), "\n.SH SYNOPSIS\n.B ",
                                  program.name, "\n", Roff(program.usage), "\n.SH DESCRIPTION\n");
  AddParagraphs(program.details, page);
  page += ".SH OPTIONS\n";
  AddFlags(program.flags, page);
  if (!program.commands.empty()) page += ".SH COMMANDS\n";
  AddCommands(program, "", page);
  for (const auto& [title, text] : last_sections) {
    absl::StrAppend(&page, ".SH ", title, "\n");
    AddParagraphs(text, page);
  }
  return page;
}

}  // namespace bulkhead::manual
