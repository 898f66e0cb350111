#include "shared/gateway/json_scanner.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "shared/base/status.h"

namespace bulkhead::gateway {
namespace {

bool IsPlain(char c) { return static_cast<uint8_t>(c) >= ' ' && c != '"' && c != '\\'; }
bool IsDigit(char c) { return c >= '0' && c <= '9'; }

size_t PlainPrefixSize(std::string_view text) {
  constexpr size_t kBlockBytes = 32;
  size_t size = 0;
  for (; text.size() - size >= kBlockBytes; size += kBlockBytes) {
    // With no early exit, the compiler can test a whole block at once.
    uint8_t plain = 0;
    for (size_t i = 0; i < kBlockBytes; ++i) plain += static_cast<uint8_t>(IsPlain(text[size + i]));
    if (plain != kBlockBytes) break;
  }
  while (size < text.size() && IsPlain(text[size])) ++size;
  return size;
}

// As Go shows the Latin-1 character with this code.
std::string ShowCharacter(char c) {
  constexpr std::string_view kEscaped = "\a\b\f\n\r\t\v\\'";
  constexpr std::string_view kEscapes = "abfnrtv\\'";
  const auto code = static_cast<uint8_t>(c);
  if (const size_t i = kEscaped.find(c); i != std::string_view::npos) return {'\\', kEscapes[i]};
  if (code < ' ' || code == 0x7f) return absl::StrFormat("\\x%02x", code);
  if (code < 0x80) return {c};
  if (code <= 0xa0 || code == 0xad) return absl::StrFormat("\\u%04x", code);
  return {static_cast<char>(0xc0 | code >> 6), static_cast<char>(0x80 | (code & 0x3f))};
}

}  // namespace

absl::StatusOr<size_t> JsonScanner::Scan(std::string_view bytes) {
  size_t used = 0;
  while (used < bytes.size() && !done() && error_.ok()) {
    // The last byte is left for Step.
    if (state_ == State::kString)
      used += PlainPrefixSize(bytes.substr(used, bytes.size() - used - 1));
    if (Step(bytes[used])) ++used;
  }
  if (!error_.ok()) return error_;
  return used;
}

absl::Status JsonScanner::End() {
  // Only what follows a number can end it.
  if (Scan(" ").ok() && (done() || (state_ == State::kValue && closers_.empty()))) return {};
  return absl::InvalidArgumentError("unexpected EOF");
}

bool JsonScanner::Step(char c) {
  switch (state_) {
    case State::kLiteral:
      return StepLiteral(c);
    case State::kString:
    case State::kEscape:
    case State::kHex:
      return StepString(c);
    case State::kMinus:
    case State::kZero:
    case State::kInteger:
      return StepInteger(c);
    case State::kPoint:
    case State::kFraction:
    case State::kExponentMark:
    case State::kExponentSign:
    case State::kExponent:
      return StepFraction(c);
    default:
      return IsJsonSpace(c) || StepStructure(c);
  }
}

bool JsonScanner::StepStructure(char c) {
  if (state_ == State::kAfterValue) return StepAfterValue(c);
  if (state_ == State::kColon) return c == ':' ? Go(State::kValue) : Fail(c, "after object key");
  if ((state_ == State::kFirstElement || state_ == State::kFirstKey) && c == closers_.back()) {
    return Close();
  }
  in_key_ = state_ == State::kKey || state_ == State::kFirstKey;
  if (in_key_ && c != '"') return Fail(c, "looking for beginning of object key string");
  return BeginValue(c);
}

bool JsonScanner::BeginValue(char c) {
  if (c == '"') return Go(State::kString);
  if (c == '-') return Go(State::kMinus);
  if (IsDigit(c)) return Go(c == '0' ? State::kZero : State::kInteger);
  if (c == '{' || c == '[') {
    if (closers_.size() == kDepthMax) return Fail(c, "exceeded max depth");
    closers_.push_back(c == '{' ? '}' : ']');
    return Go(c == '{' ? State::kFirstKey : State::kFirstElement);
  }
  for (const std::string_view literal : {"true", "false", "null"}) {
    if (c != literal[0]) continue;
    literal_ = literal;
    matched_ = 1;
    return Go(State::kLiteral);
  }
  return Fail(c, "looking for beginning of value");
}

bool JsonScanner::StepAfterValue(char c) {
  const bool in_object = closers_.back() == '}';
  if (c == closers_.back()) return Close();
  if (c == ',') return Go(in_object ? State::kKey : State::kValue);
  return Fail(c, in_object ? "after object key:value pair" : "after array element");
}

bool JsonScanner::StepLiteral(char c) {
  if (c != literal_[matched_]) {
    return Fail(
        c, absl::StrFormat("in literal %s (expecting '%c')", ToAbsl(literal_), literal_[matched_]));
  }
  if (++matched_ == literal_.size()) EndValue();
  return true;
}

bool JsonScanner::StepString(char c) {
  if (state_ == State::kHex) {
    if (!absl::ascii_isxdigit(c)) return Fail(c, "in \\u hexadecimal character escape");
    return Go(++matched_ == 4 ? State::kString : State::kHex);
  }
  if (state_ == State::kEscape) {
    matched_ = 0;
    if (c == 'u') return Go(State::kHex);
    const bool known = std::string_view("\"\\/bfnrt").find(c) != std::string_view::npos;
    return known ? Go(State::kString) : Fail(c, "in string escape code");
  }
  if (c == '\\') return Go(State::kEscape);
  if (c != '"') return IsPlain(c) || Fail(c, "in string literal");
  if (in_key_) return Go(State::kColon);
  EndValue();
  return true;
}

bool JsonScanner::StepInteger(char c) {
  if (state_ == State::kMinus) {
    return IsDigit(c) ? BeginValue(c) : Fail(c, "in numeric literal");
  }
  if (state_ == State::kInteger && IsDigit(c)) return true;
  if (c == '.') return Go(State::kPoint);
  if (c == 'e' || c == 'E') return Go(State::kExponentMark);
  EndValue();
  return false;
}

bool JsonScanner::StepFraction(char c) {
  const bool before_exponent = state_ == State::kPoint || state_ == State::kFraction;
  if (IsDigit(c)) return Go(before_exponent ? State::kFraction : State::kExponent);
  if (state_ == State::kPoint) return Fail(c, "after decimal point in numeric literal");
  if (state_ == State::kFraction && (c == 'e' || c == 'E')) return Go(State::kExponentMark);
  if (state_ == State::kExponentMark && (c == '+' || c == '-')) return Go(State::kExponentSign);
  if (state_ == State::kExponentMark || state_ == State::kExponentSign) {
    return Fail(c, "in exponent of numeric literal");
  }
  EndValue();
  return false;
}

bool JsonScanner::Go(State next) {
  state_ = next;
  return true;
}

bool JsonScanner::Close() {
  closers_.pop_back();
  EndValue();
  return true;
}

void JsonScanner::EndValue() { state_ = closers_.empty() ? State::kDone : State::kAfterValue; }

bool JsonScanner::Fail(char c, std::string_view where) {
  error_ = absl::InvalidArgumentError(
      absl::StrCat("invalid character '", ShowCharacter(c), "' ", ToAbsl(where)));
  return false;
}

}  // namespace bulkhead::gateway
