#include "supervisor/settings/environment_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <utility>

#include "shared/base/status.h"
#include "supervisor/settings/text_file.h"

namespace bulkhead::supervisor {
namespace {

bool IsBlank(char c) { return c == ' ' || c == '\t'; }
bool IsInName(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// The syntax is in systemd.exec(5). It also takes a shell's `export` and trailing comments, because
// files under /etc/default are written for both.
class Reader {
 public:
  Reader(const std::string& path, std::string_view text, Warnings& warnings)
      : path_(path), rest_(text), warnings_(warnings) {}

  absl::StatusOr<std::vector<RawSetting>> ReadAll() {
    std::vector<RawSetting> variables;
    while (!rest_.empty()) {
      TakeWhile(IsBlank);
      if (Peek() == '#' || Peek() == ';') SkipLine();
      if (Peek() != '\n') {
        RETURN_IF_ERROR(ReadAssignment());
        variables.push_back(current_);
      }
      Take();
    }
    return variables;
  }

 private:
  // The end of the text reads as the end of a line.
  char Peek() const { return rest_.empty() ? '\n' : rest_.front(); }

  char Take() {
    const char c = Peek();
    if (!rest_.empty()) rest_.remove_prefix(1);
    if (c == '\n') ++line_;
    return c;
  }

  std::string TakeWhile(bool (*wanted)(char)) {
    std::string taken;
    while (wanted(Peek())) taken += Take();
    return taken;
  }

  void SkipLine() {
    TakeWhile([](char c) { return c != '\n'; });
  }

  absl::Status Error(absl::string_view problem) const {
    return absl::InvalidArgumentError(absl::StrCat(current_.Source(), ": ", problem));
  }

  absl::Status ReadAssignment() {
    current_ = {.key = TakeWhile(IsInName), .place = Place(path_, line_), .value = ""};
    TakeWhile(IsBlank);
    if (current_.key == "export" && Peek() != '=') {
      current_.key = TakeWhile(IsInName);
      TakeWhile(IsBlank);
    }
    if (current_.key.empty())
      return absl::InvalidArgumentError(current_.place + ": expected NAME=value");
    if (Take() != '=') return Error("expected NAME=value");
    has_reference_ = false;
    RETURN_IF_ERROR(ReadValue());
    if (has_reference_) {
      warnings_.push_back(
          current_.Source() +
          ": $ is not expanded here; put the value in single quotes if that is meant");
    }
    const absl::Status status = CheckForPasteErrors(current_.value);
    return status.ok() ? status : Error(status.message());
  }

  absl::Status ReadValue() {
    bool bare = false;  // Once a value has begun without quotes, they are ordinary characters.
    while (true) {
      const std::string blanks = TakeWhile(IsBlank);
      if (Peek() == '\n') return absl::OkStatus();
      if (Peek() == '#' && !blanks.empty()) {
        warnings_.push_back(current_.Source() +
                            ": what follows # is read as a comment, though systemd would make it "
                            "part of the value; give it a line of its own");
        SkipLine();
        return absl::OkStatus();
      }
      if (bare) current_.value += blanks;
      const char c = Take();
      if (!bare && (c == '"' || c == '\'')) {
        RETURN_IF_ERROR(ReadQuoted(c));
        if (Peek() != '\n' && !IsBlank(Peek()) && Peek() != '"' && Peek() != '\'' &&
            Peek() != '\\' && current_.value.find('\n') != std::string::npos)
          return Error("its quote is not closed on this line");
        continue;
      }
      if (!bare && !blanks.empty() && !current_.value.empty() && c != '\\')
        return Error("there is text after the closing quote");
      bare = true;
      if (c != '\\') {
        Append(c);
      } else if (const char escaped = Take(); escaped != '\n') {
        current_.value += escaped;
      }
    }
  }

  absl::Status ReadQuoted(char quote) {
    while (!rest_.empty()) {
      const char c = Take();
      if (c == quote) return absl::OkStatus();
      if (quote == '\'') {
        current_.value += c;
      } else if (c == '\\' && std::string_view("\"\\`$\n").find(Peek()) != std::string_view::npos) {
        if (const char escaped = Take(); escaped != '\n') current_.value += escaped;
      } else {
        Append(c);
      }
    }
    return Error("its quote is not closed");
  }

  void Append(char c) {
    if (c == '$' && (IsInName(Peek()) || Peek() == '{' || Peek() == '(')) has_reference_ = true;
    current_.value += c;
  }

  const std::string& path_;
  std::string_view rest_;
  Warnings& warnings_;
  size_t line_ = 1;
  RawSetting current_;
  bool has_reference_ = false;
};

}  // namespace

absl::StatusOr<std::vector<RawSetting>> ReadEnvironmentFile(const std::string& path,
                                                            Warnings& warnings) {
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  RETURN_IF_ERROR(text.status());
  return Reader(path, *text, warnings).ReadAll();
}

absl::StatusOr<std::vector<std::string>> SplitWords(const RawSetting& variable) {
  const std::string& text = variable.value;
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote == 0 && absl::ascii_isspace(c)) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (c == '\\' && quote != '\'' && i + 1 < text.size()) {
      words.back() += text[++i];
    } else if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) return absl::InvalidArgumentError(variable.Source() + ": a quote is not closed");
  return words;
}

}  // namespace bulkhead::supervisor
