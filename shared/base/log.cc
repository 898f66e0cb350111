#include "shared/base/log.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <mutex>

namespace bulkhead::log {
namespace {

constexpr std::array kLevelNames = {"debug", "info", "warn", "error", "fatal"};

std::atomic<Level> lowest_level = Level::kWarn;
std::mutex sink_mutex;
std::function<void(const Record&)> current_sink;

void WriteToStderr(const Record& record) {
  std::string line = record.message;
  for (const Field& field : record.fields) {
    absl::StrAppend(&line, " ", field.key, "=\"", absl::CHexEscape(field.value), "\"");
  }
  (void)std::fprintf(stderr, "%s\n", line.c_str());
}

// "raft/node.cc:42"
std::string Caller(std::string_view file, int line) {
  const size_t name = file.rfind('/');
  if (name != std::string_view::npos && name > 0) file.remove_prefix(file.rfind('/', name - 1) + 1);
  return absl::StrCat(std::string(file), ":", line);
}

}  // namespace

void SetSink(Level lowest, std::function<void(const Record&)> sink) {
  const std::lock_guard lock(sink_mutex);
  lowest_level = lowest;
  current_sink = std::move(sink);
}

void SetLevel(Level lowest) { lowest_level = lowest; }

void Write(Level level, Text text, std::initializer_list<Field> fields) {
  if (level < lowest_level.load(std::memory_order_relaxed)) return;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const Record record{
      .level = level,
      .unix_micros = std::chrono::duration_cast<std::chrono::microseconds>(now).count(),
      .caller = Caller(text.file, text.line),
      .message = text.text,
      .fields = fields,
  };
  const std::lock_guard lock(sink_mutex);
  if (current_sink) {
    current_sink(record);
  } else {
    WriteToStderr(record);
  }
}

std::optional<Level> ParseLevel(std::string_view name) {
  if (name == "panic") return Level::kFatal;
  const auto* found = std::find(kLevelNames.begin(), kLevelNames.end(), name);
  if (found == kLevelNames.end()) return std::nullopt;
  return static_cast<Level>(found - kLevelNames.begin());
}

const char* LevelName(Level level) {
  return kLevelNames[static_cast<size_t>(std::min(level, Level::kFatal))];
}

std::string Hex(uint64_t id) { return absl::StrCat(absl::Hex(id)); }

}  // namespace bulkhead::log
