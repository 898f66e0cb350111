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

constexpr std::string_view kHexDigits = "0123456789abcdef";
constexpr size_t kByteEscapeSize = 4;

constexpr std::array<char, kByteEscapeSize> HexEscapeOf(char byte) {
  return {'\\', 'x', kHexDigits[static_cast<uint8_t>(byte) >> 4], kHexDigits[byte & 0xf]};
}

struct QuotedByte {
  std::array<char, kByteEscapeSize> text;
  uint8_t size;
};

// How Go quotes each byte that is not part of a longer character.
constexpr std::array<QuotedByte, 256> kQuotedBytes = [] {
  std::array<QuotedByte, 256> table{};
  for (size_t code = 0; code < table.size(); ++code) {
    const auto byte = static_cast<char>(code);
    if (const size_t at = kEscaped.find(byte); at != std::string_view::npos) {
      table[code] = {{'\\', kEscapeLetters[at]}, 2};
    } else if (code >= ' ' && code < 0x7f) {
      table[code] = {{byte}, 1};
    } else {
      table[code] = {HexEscapeOf(byte), kByteEscapeSize};
    }
  }
  return table;
}();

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

Character TakeByte(std::string_view& text) {
  const auto byte = static_cast<unsigned char>(text[0]);
  const Character character{text.substr(0, 1), byte, byte < 0x80};
  text.remove_prefix(1);
  return character;
}

// Whether the first two bytes are 11xxxxxx 10xxxxxx, as in any character of several bytes.
bool MayBeginSequence(std::string_view text) {
  return text.size() > 1 && ((text[0] & 0xc0) << 8 | (text[1] & 0xc0)) == 0xc080;
}

Character TakeCharacter(std::string_view& text) {
  const auto first = static_cast<unsigned char>(text[0]);
  const size_t size = first < 0xc0 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
  if (size == 1 || size > text.size() || !IsUtf8(text.substr(0, size))) return TakeByte(text);
  Character character{text.substr(0, size), static_cast<char32_t>(first & (0x7fU >> size)), true};
  for (const char byte : character.bytes.substr(1))
    character.point = character.point << 6 | (static_cast<unsigned char>(byte) & 0x3fU);
  text.remove_prefix(size);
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

std::string HexEscape(std::string_view bytes) {
  std::string out(kByteEscapeSize * bytes.size(), '\0');
  for (size_t i = 0; i < bytes.size(); ++i)
    std::ranges::copy(HexEscapeOf(bytes[i]), &out[kByteEscapeSize * i]);
  return out;
}

std::string GoQuote(std::string_view bytes) {
  // No character's escape has more than four bytes for each of its own.
  std::string out(kByteEscapeSize * bytes.size() + 2, '"');
  char* end = out.data() + 1;
  while (!bytes.empty()) {
    const QuotedByte& alone = kQuotedBytes[static_cast<uint8_t>(bytes[0])];
    const Character next = MayBeginSequence(bytes) ? TakeCharacter(bytes) : TakeByte(bytes);
    const auto point = static_cast<uint32_t>(next.point);
    if (next.bytes.size() == 1) {
      std::ranges::copy(alone.text, end);
      end += alone.size;
    } else if (IsPrintable(next.point)) {
      end = std::ranges::copy(next.bytes, end).out;
    } else {
      *end++ = '\\';
      *end++ = point < 0x10000 ? 'u' : 'U';
      for (int shift = point < 0x10000 ? 12 : 28; shift >= 0; shift -= 4)
        *end++ = kHexDigits[point >> shift & 0xf];
    }
  }
  *end = '"';
  out.resize(end + 1 - out.data());
  return out;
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
