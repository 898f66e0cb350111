#pragma once

#include <absl/status/status.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Structured logging: a fixed message, with whatever varies in fields.
//
//   log::Info("became leader", {{"term", term}, {"member-id", log::Hex(id)}});
namespace bulkhead::log {

enum class Level : uint8_t { kDebug, kInfo, kWarn, kError, kFatal };

struct Field {
  Field(std::string_view key, std::string_view text) : key(key), value(text) {}
  Field(std::string_view key, const absl::Status& status) : key(key), value(status.message()) {}
  template <std::integral T>
  Field(std::string_view key, T number)
      : key(key), value(std::to_string(number)), is_number(true) {}

  std::string key;
  std::string value;
  bool is_number = false;
};

struct Record {
  Level level = Level::kInfo;
  int64_t unix_micros = 0;
  std::string caller;
  std::string message;
  std::vector<Field> fields;
};

// A message that remembers where it was written.
struct Text {
  Text(const char* text, const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : text(text), file(file), line(line) {}

  const char* text;
  const char* file;
  int line;
};

// The sink is called from any thread, one call at a time, and must not block. Without one,
// warnings and errors go to standard error.
void SetSink(Level lowest, std::function<void(const Record&)> sink);

void SetLevel(Level lowest);

void Write(Level level, Text text, std::initializer_list<Field> fields);

inline void Debug(Text text, std::initializer_list<Field> fields = {}) {
  Write(Level::kDebug, text, fields);
}
inline void Info(Text text, std::initializer_list<Field> fields = {}) {
  Write(Level::kInfo, text, fields);
}
inline void Warn(Text text, std::initializer_list<Field> fields = {}) {
  Write(Level::kWarn, text, fields);
}
inline void Error(Text text, std::initializer_list<Field> fields = {}) {
  Write(Level::kError, text, fields);
}

// By etcd's names: debug, info, warn, error, and panic or fatal.
std::optional<Level> ParseLevel(std::string_view name);
const char* LevelName(Level level);

// A member, cluster or lease id as etcd prints it.
std::string Hex(uint64_t id);

}  // namespace bulkhead::log
