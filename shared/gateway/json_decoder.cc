#include "shared/gateway/json_decoder.h"

#include <absl/container/inlined_vector.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/arena.h>
#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>

#include "shared/base/base64.h"
#include "shared/base/status.h"
#include "shared/base/utf8.h"
#include "shared/gateway/json_scanner.h"

namespace bulkhead::gateway {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

constexpr int64_t kIntegerDigitsMax = 20;

bool IsWordCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '-' || c == '+' || c == '.' || c == '_';
}

std::string_view FirstWord(std::string_view text) {
  return text.substr(0, std::find_if_not(text.begin(), text.end(), IsWordCharacter) - text.begin());
}

bool IsNumber(std::string_view word) {
  if (word.empty() || (word[0] != '-' && !absl::ascii_isdigit(word[0]))) return false;
  JsonScanner scanner;
  return scanner.Scan(word).value_or(0) == word.size() && scanner.End().ok();
}

// Plain digits for a JSON number that is whole, however it is written: 1.5e2 is 150.
std::optional<std::string> WholeDigits(std::string_view number) {
  const bool negative = number.starts_with('-');
  const size_t mark = std::min(number.find_first_of("eE"), number.size());
  std::string digits(number.substr(0, mark).substr(negative ? 1 : 0));
  int64_t zeros = 0;  // To append.
  if (const size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    zeros -= static_cast<int64_t>(digits.size() - point);
  }
  digits.erase(0, digits.find_first_not_of('0'));
  if (digits.empty()) return "0";
  for (; digits.back() == '0'; ++zeros) digits.pop_back();

  int32_t exponent = 0;
  if (mark < number.size() && !absl::SimpleAtoi(ToAbsl(number.substr(mark + 1)), &exponent)) {
    return std::nullopt;
  }
  zeros += exponent;
  if (zeros < 0 || zeros > kIntegerDigitsMax) return std::nullopt;
  return (negative ? "-" : "") + digits + std::string(zeros, '0');
}

// `text` is a bare token or a string's contents. Like etcd, this ignores a string's second word.
template <typename T>
std::optional<T> ParseInteger(std::string_view text) {
  const std::string_view word = FirstWord(text);
  if (!IsNumber(word) || absl::ascii_isspace(text.back())) return std::nullopt;
  const std::optional<std::string> digits = WholeDigits(word);
  T value{};
  if (!digits ||
      std::from_chars(digits->data(), digits->data() + digits->size(), value).ec != std::errc()) {
    return std::nullopt;
  }
  return value;
}

// Either alphabet, with all of its padding or none. Line breaks are skipped, but count in the
// length, which is what says whether padding is due.
std::optional<std::string> ParseBase64(std::string_view text) {
  const bool padded = text.size() % 4 == 0;
  std::string bytes;
  const auto decode = [&](std::string_view standard) {
    if (padded && standard.size() % 4 != 0) return false;
    for (int i = 0; padded && i < 2 && standard.ends_with('='); ++i) standard.remove_suffix(1);
    return DecodeBase64(standard, bytes);
  };
  if (decode(text)) return bytes;
  std::string standard(text);
  std::erase_if(standard, [](char c) { return c == '\r' || c == '\n'; });
  if (standard.find_first_of("+/") == std::string::npos) {
    std::ranges::replace(standard, '-', '+');
    std::ranges::replace(standard, '_', '/');
  }
  if (decode(standard)) return bytes;
  return std::nullopt;
}

const FieldDescriptor* FindField(const Descriptor& type, std::string_view name) {
  for (int i = 0; i < type.field_count(); ++i) {
    if (type.field(i)->name() == name || type.field(i)->json_name() == name) return type.field(i);
  }
  return nullptr;
}

template <typename T>
using Setter = void (Reflection::*)(Message*, const FieldDescriptor*, T) const;

// A field of one message, about to get a value.
struct Slot {
  template <typename T>
  bool Store(std::optional<T> value, Setter<T> set, Setter<T> add) const {
    if (!value) return false;
    (message.GetReflection()->*(field.is_repeated() ? add : set))(&message, &field,
                                                                  std::move(*value));
    return true;
  }

  Message& message;
  const FieldDescriptor& field;
};

class Decoder {
 public:
  explicit Decoder(std::string_view json) : json_(json) {}

  absl::Status Decode(Message& message) {
    RETURN_IF_ERROR(Next());
    return ReadMessage(message);
  }

 private:
  // Each begins at the value's first token and ends at its last.
  absl::Status ReadMessage(Message& message);
  absl::Status ReadField(const Slot& slot, std::string_view key);
  absl::Status ReadValue(const Slot& slot);
  absl::Status SkipValue();
  bool StoreScalar(const Slot& slot);
  bool StoreEnum(const Slot& slot);

  absl::Status Next();
  absl::Status ReadString(std::string_view rest);
  bool at_string() const { return token_.starts_with('"'); }

  std::string Position(std::string_view token) const;
  absl::Status Error(std::string_view token, const std::string& what) const;
  absl::Status SyntaxError(const std::string& what) const;
  absl::Status Unexpected() const { return SyntaxError("unexpected token " + std::string(token_)); }

  const std::string_view json_;
  std::string_view token_ = json_.substr(0, 0);
  std::string_view string_;  // The token's contents, if it is a string.
  std::string unescaped_;    // Holds string_ if the token has escapes.
};

// The syntax is known to be right, so commas and colons tell us nothing.
absl::Status Decoder::Next() {
  std::string_view rest = json_.substr(token_.data() + token_.size() - json_.data());
  rest.remove_prefix(rest.find_first_not_of(" \t\r\n,:"));
  if (rest[0] == '"') return ReadString(rest);
  token_ = IsWordCharacter(rest[0]) ? FirstWord(rest) : rest.substr(0, 1);
  return {};
}

absl::Status Decoder::ReadString(std::string_view rest) {
  size_t end = rest.find('"', 1);
  const bool has_escapes = rest.substr(0, end).find('\\') != std::string_view::npos;
  if (has_escapes) {
    for (end = 1; rest[end] != '"';) end += rest[end] == '\\' ? 2 : 1;
  }
  token_ = rest.substr(0, end + 1);
  if (!IsUtf8(token_)) return SyntaxError("invalid UTF-8 in string");
  if (!has_escapes) {
    string_ = token_.substr(1, end - 1);
    return {};
  }
  const auto unescaped = nlohmann::json::parse(token_, nullptr, /*allow_exceptions=*/false);
  if (!unescaped.is_string()) return SyntaxError("unpaired surrogate in string");
  string_ = unescaped_ = unescaped.get_ref<const std::string&>();
  return {};
}

absl::Status Decoder::ReadMessage(Message& message) {
  if (token_ != "{") return Unexpected();
  absl::InlinedVector<const FieldDescriptor*, 16> seen;
  while (true) {
    RETURN_IF_ERROR(Next());
    if (token_ == "}") return {};
    const std::string_view key = token_;
    const FieldDescriptor* field = FindField(*message.GetDescriptor(), string_);
    if (std::find(seen.begin(), seen.end(), field) != seen.end()) {
      return Error(key, "duplicate field " + std::string(key));
    }
    if (field != nullptr) seen.push_back(field);
    RETURN_IF_ERROR(Next());
    RETURN_IF_ERROR(field == nullptr ? SkipValue() : ReadField({message, *field}, key));
  }
}

absl::Status Decoder::ReadField(const Slot& slot, std::string_view key) {
  if (token_ == "null") return {};
  const auto* oneof = slot.field.containing_oneof();
  if (oneof != nullptr && slot.message.GetReflection()->HasOneof(slot.message, oneof)) {
    return Error(key, absl::StrCat("error parsing ", ToAbsl(key), ", oneof ", oneof->full_name(),
                                   " is already set"));
  }
  if (!slot.field.is_repeated()) return ReadValue(slot);
  if (token_ != "[") return Unexpected();
  while (true) {
    RETURN_IF_ERROR(Next());
    if (token_ == "]") return {};
    RETURN_IF_ERROR(ReadValue(slot));
  }
}

absl::Status Decoder::ReadValue(const Slot& slot) {
  if (slot.field.cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
    const Reflection& reflection = *slot.message.GetReflection();
    return ReadMessage(slot.field.is_repeated()
                           ? *reflection.AddMessage(&slot.message, &slot.field)
                           : *reflection.MutableMessage(&slot.message, &slot.field));
  }
  if (StoreScalar(slot)) return {};
  return Error(token_, absl::StrCat("invalid value for ", slot.field.type_name(), " field ",
                                    slot.field.json_name(), ": ", ToAbsl(token_)));
}

absl::Status Decoder::SkipValue() {
  for (int depth = 0;;) {
    if (token_ == "{" || token_ == "[") ++depth;
    if (token_ == "}" || token_ == "]") --depth;
    if (depth == 0) return {};
    RETURN_IF_ERROR(Next());
  }
}

bool Decoder::StoreScalar(const Slot& slot) {
  const std::string_view text = at_string() ? string_ : token_;
  switch (slot.field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return slot.Store(ParseInteger<int32_t>(text), &Reflection::SetInt32, &Reflection::AddInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return slot.Store(ParseInteger<int64_t>(text), &Reflection::SetInt64, &Reflection::AddInt64);
    case FieldDescriptor::CPPTYPE_UINT32:
      return slot.Store(ParseInteger<uint32_t>(text), &Reflection::SetUInt32,
                        &Reflection::AddUInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return slot.Store(ParseInteger<uint64_t>(text), &Reflection::SetUInt64,
                        &Reflection::AddUInt64);
    case FieldDescriptor::CPPTYPE_BOOL:
      return (token_ == "true" || token_ == "false") &&
             slot.Store<bool>(token_ == "true", &Reflection::SetBool, &Reflection::AddBool);
    case FieldDescriptor::CPPTYPE_ENUM:
      return StoreEnum(slot);
    case FieldDescriptor::CPPTYPE_STRING:
      return at_string() && slot.Store<std::string>(slot.field.type() == FieldDescriptor::TYPE_BYTES
                                                        ? ParseBase64(string_)
                                                        : std::string(string_),
                                                    &Reflection::SetString, &Reflection::AddString);
    default:
      return false;
  }
}

bool Decoder::StoreEnum(const Slot& slot) {
  std::optional<int> number = ParseInteger<int>(token_);
  if (at_string()) {
    const auto* value = slot.field.enum_type()->FindValueByName(std::string(string_));
    if (value == nullptr) return true;
    number = value->number();
  }
  return slot.Store(number, &Reflection::SetEnumValue, &Reflection::AddEnumValue);
}

// Columns count characters, not bytes.
std::string Decoder::Position(std::string_view token) const {
  const std::string_view before = json_.substr(0, token.data() - json_.data());
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto begins_character = [](char c) { return (c & 0xc0) != 0x80; };
  return absl::StrCat("(line ", std::count(before.begin(), before.end(), '\n') + 1, ":",
                      std::count_if(line.begin(), line.end(), begins_character) + 1, ")");
}

absl::Status Decoder::Error(std::string_view token, const std::string& what) const {
  return absl::InvalidArgumentError(absl::StrCat("proto: ", Position(token), ": ", what));
}

absl::Status Decoder::SyntaxError(const std::string& what) const {
  return absl::InvalidArgumentError(
      absl::StrCat("proto: syntax error ", Position(token_), ": ", what));
}

}  // namespace

absl::StatusOr<std::string> JsonToWire(std::string_view json, const Message& prototype) {
  json.remove_prefix(std::find_if_not(json.begin(), json.end(), IsJsonSpace) - json.begin());
  google::protobuf::Arena arena;
  Message& message = *prototype.New(&arena);
  RETURN_IF_ERROR(Decoder(json).Decode(message));
  return message.SerializeAsString();
}

}  // namespace bulkhead::gateway
