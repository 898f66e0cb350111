#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

// A program's commands and flags, and the man page and completion scripts that follow from them.
namespace bulkhead::manual {

struct Flag {
  std::string name;  // Without dashes.
  char letter = 0;
  std::string value_name{};  // Empty for a switch, which takes a value only after "=".
  std::string default_value{};
  std::string help{};
  std::vector<std::string> choices{};
  std::string section{};
};

// A program, or one of its commands. A command also takes the flags of the commands above it.
struct Outline {
  std::string name;
  std::string usage{};  // Its arguments.
  std::string help{};
  std::string details{};  // Paragraphs, with blank lines between. Indented lines stay as they are.
  std::vector<Flag> flags{};
  std::vector<Outline> commands{};
};

// Titles, and texts in the form of Outline::details.
using Sections = std::vector<std::pair<std::string, std::string>>;

std::string ManPage(const Outline& program, const Sections& last_sections);

// For bash, zsh, fish or powershell.
std::optional<std::string> CompletionScript(const Outline& program, const std::string& shell);

}  // namespace bulkhead::manual
