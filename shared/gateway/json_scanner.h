#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace bulkhead::gateway {

// Finds where one JSON value ends, in text that arrives in pieces, and checks its syntax. Errors
// read as etcd's do. After one, or after the end of the value, it takes nothing more.
class JsonScanner {
 public:
  // The deepest nesting of objects and arrays. Transactions reach their limit on operations first.
  static constexpr size_t kDepthMax = 1000;

  // Returns how many of the bytes belong to the value, with the space before it.
  absl::StatusOr<size_t> Scan(std::string_view bytes);
  // No more text follows. Fails if a value has begun and cannot end here.
  absl::Status End();

  bool done() const { return state_ == State::kDone; }

 private:
  enum class State : uint8_t {
    kValue,
    kFirstElement,
    kKey,
    kFirstKey,
    kColon,
    kAfterValue,
    kLiteral,
    kString,
    kEscape,
    kHex,
    kMinus,
    kZero,
    kInteger,
    kPoint,
    kFraction,
    kExponentMark,
    kExponentSign,
    kExponent,
    kDone,
  };

  // Each returns whether `c` was taken. If not, it set the error, or left the state that takes it.
  bool Step(char c);
  bool StepStructure(char c);
  bool BeginValue(char c);
  bool StepAfterValue(char c);
  bool StepLiteral(char c);
  bool StepString(char c);
  bool StepInteger(char c);
  bool StepFraction(char c);

  bool Go(State next);
  bool Close();
  void EndValue();
  bool Fail(char c, std::string_view where);

  State state_ = State::kValue;
  std::string closers_;  // Of the open objects and arrays.
  bool in_key_ = false;
  std::string_view literal_;
  size_t matched_ = 0;  // Letters of the literal, or digits of a \u escape.
  absl::Status error_;
};

inline bool IsJsonSpace(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

}  // namespace bulkhead::gateway
