#include "tools/ctl/text/go_text.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <clocale>
#include <cwctype>
#include <utility>

#include "shared/base/flag_text.h"
#include "shared/base/utf8.h"

namespace bulkhead::ctl {
namespace {

constexpr std::string_view kEscaped = "\a\b\f\n\r\t\v\\\"";
constexpr std::string_view kEscapeLetters = "abfnrtv\\\"";
constexpr std::string_view kSpaces = " \t\n\f\r";

// Spaces, format characters and private use, which the C library counts as printable.
constexpr std::array<std::pair<char32_t, char32_t>, 21> kInvisible = {
    {{0x7f, 0xa0},       {0xad, 0xad},       {0x600, 0x605},     {0x61c, 0x61c},
     {0x6dd, 0x6dd},     {0x70f, 0x70f},     {0x890, 0x891},     {0x8e2, 0x8e2},
     {0x1680, 0x1680},   {0x180e, 0x180e},   {0x2000, 0x200f},   {0x2028, 0x202f},
     {0x205f, 0x206f},   {0x3000, 0x3000},   {0xe000, 0xf8ff},   {0xfeff, 0xfeff},
     {0xfff0, 0xfffb},   {0x1bca0, 0x1bca3}, {0x1d173, 0x1d17a}, {0xe0000, 0xe00ff},
     {0xf0000, 0x10ffff}}};

bool IsPrintable(char32_t point) {
  if (point < 0x7f) return point >= ' ';
  static const locale_t kUnicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  return (kUnicode == nullptr || iswprint_l(point, kUnicode) != 0) &&
         std::none_of(kInvisible.begin(), kInvisible.end(), [point](const auto& range) {
           return point >= range.first && point <= range.second;
         });
}

struct Character {
  std::string_view bytes;
  char32_t point;  // The byte, if it is not valid.
  bool is_valid;
};

Character TakeCharacter(std::string_view& text) {
  const auto first = static_cast<unsigned char>(text[0]);
  const size_t size = first < 0xc0 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
  Character character{text.substr(0, 1), first, first < 0x80};
  if (size > 1 && size <= text.size() && IsUtf8(text.substr(0, size))) {
    character = {text.substr(0, size), static_cast<char32_t>(first & (0x7fU >> size)), true};
    for (const char byte : character.bytes.substr(1))
      character.point = character.point << 6 | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  text.remove_prefix(character.bytes.size());
  return character;
}

bool ParseDigits(std::string_view digits, int base, uint32_t& value) {
  const char* end = digits.data() + digits.size();
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the end is given.
  const auto result = std::from_chars(digits.data(), end, value, base);
  return result.ec == std::errc() && result.ptr == end;
}

// `text` begins after the backslash.
bool TakeEscape(std::string_view& text, std::string& out) {
  if (text.empty()) return false;
  const char kind = text[0];
  if (const size_t at = kEscapeLetters.find(kind); at != std::string_view::npos) {
    out += kEscaped[at];
    text.remove_prefix(1);
    return true;
  }
  const bool is_octal = kind != 'x' && kind != 'u' && kind != 'U';
  const size_t digits = is_octal ? 3 : kind == 'x' ? 2 : kind == 'u' ? 4 : 8;
  if (!is_octal) text.remove_prefix(1);
  uint32_t point = 0;
  if (text.size() < digits || !ParseDigits(text.substr(0, digits), is_octal ? 8 : 16, point))
    return false;
  text.remove_prefix(digits);
  if (digits < 4 || point < 0x80) {
    out += static_cast<char>(point);
    return point <= 0xff;
  }
  const int more = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  out += static_cast<char>(0xff80U >> more | point >> (6 * more));
  for (int i = more - 1; i >= 0; --i) out += static_cast<char>(0x80U | (point >> (6 * i) & 0x3fU));
  return point <= 0x10ffff && (point < 0xd800 || point > 0xdfff);
}

bool IsClosed(std::string_view text) {
  for (size_t i = 1; i < text.size(); i += text[0] == '"' && text[i] == '\\' ? 2 : 1) {
    if (text[i] == text[0]) return true;
  }
  return false;
}

}  // namespace

std::string GoQuote(std::string_view bytes) {
  std::string out = "\"";
  while (!bytes.empty()) {
    const Character next = TakeCharacter(bytes);
    const auto point = static_cast<uint32_t>(next.point);
    if (const size_t at = kEscaped.find(next.bytes[0]); at != std::string_view::npos) {
      out += {'\\', kEscapeLetters[at]};
    } else if (next.is_valid && IsPrintable(next.point)) {
      out += next.bytes;
    } else if (next.bytes.size() == 1) {
      absl::StrAppendFormat(&out, "\\x%02x", point);
    } else {
      out +=
          point < 0x10000 ? absl::StrFormat("\\u%04x", point) : absl::StrFormat("\\U%08x", point);
    }
  }
  return out + '"';
}

std::optional<std::string> TakeQuoted(std::string_view& text) {
  if (!text.starts_with('"') && !text.starts_with('`')) return std::nullopt;
  const char quote = text[0];
  std::string out;
  for (text.remove_prefix(1); !text.empty();) {
    const char next = text[0];
    text.remove_prefix(1);
    if (next == quote) return out;
    if (next != '\\' || quote == '`') {
      out += next;
    } else if (!TakeEscape(text, out)) {
      break;
    }
  }
  return std::nullopt;
}

std::optional<std::vector<std::string>> SplitWords(std::string_view line) {
  std::vector<std::string> words;
  while (!line.empty()) {
    const bool is_quote = line[0] == '"' || line[0] == '\'';
    if (is_quote ? !IsClosed(line) : kSpaces.find(line[0]) != std::string_view::npos) {
      line.remove_prefix(1);
    } else if (line[0] == '"') {
      std::optional<std::string> word = TakeQuoted(line);
      if (!word) return std::nullopt;
      words.push_back(*std::move(word));
    } else {
      if (is_quote) line.remove_prefix(1);
      words.emplace_back(line.substr(0, line.find_first_of(is_quote ? "'" : kSpaces)));
      line.remove_prefix(words.back().size() + (is_quote ? 1 : 0));
    }
  }
  return words;
}

std::string JsonString(std::string_view text) {
  std::string out = "\"";
  while (!text.empty()) {
    const Character next = TakeCharacter(text);
    const auto point = static_cast<uint32_t>(next.is_valid ? next.point : 0xfffd);
    const size_t at = kEscaped.find(next.bytes[0]);
    if (at != std::string_view::npos && point != '\a' && point != '\v') {
      out += {'\\', kEscapeLetters[at]};
    } else if (!next.is_valid || point < ' ' || point == '<' || point == '>' || point == '&' ||
               point == 0x2028 || point == 0x2029) {
      absl::StrAppendFormat(&out, "\\u%04x", point);
    } else {
      out += next.bytes;
    }
  }
  return out + '"';
}

std::string DurationText(Duration duration) {
  return absl::StrReplaceAll(FormatDuration(duration), {{"us", "µs"}});
}

}  // namespace bulkhead::ctl
