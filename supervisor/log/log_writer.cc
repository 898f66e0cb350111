#include "supervisor/log/log_writer.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "shared/base/fd.h"
#include "shared/base/status.h"
#include "shared/metrics/metrics.h"
#include "supervisor/log/log_output.h"

namespace bulkhead::supervisor {
namespace {

constexpr size_t kQueueBytesMax = 4 << 20;
constexpr auto kFinalFlushTime = std::chrono::seconds(1);

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

absl::StatusOr<std::unique_ptr<LogOutput>> OpenOutput(const std::string& name,
                                                      const Settings& settings) {
  switch (LogTargetOf(name)) {
    case LogTarget::kStderr:
      return OpenLogStream(STDERR_FILENO);
    case LogTarget::kStdout:
      return OpenLogStream(STDOUT_FILENO);
    case LogTarget::kJournal:
      return OpenJournal();
    case LogTarget::kFile:
      break;
  }
  return OpenLogFile(
      name, settings.enable_log_rotation ? std::optional(settings.log_rotation) : std::nullopt);
}

LogEntry MakeEntry(std::string_view component, const log::Record& record, bool as_json) {
  return {std::string(component), record, FormatLogLine(component, record, as_json) + "\n"};
}

LogEntry Notice(const char* message, const log::Field& field, bool as_json) {
  return MakeEntry("supervisor",
                   {log::Level::kWarn,
                    absl::ToUnixMicros(absl::Now()),
                    "supervisor/log/log_writer.cc",
                    message,
                    {field}},
                   as_json);
}

struct Output {
  // A failure, such as a full disk, is reported on standard error, and not again until the output
  // has recovered.
  void Write(const std::vector<LogEntry>& batch, bool as_json) {
    absl::Status status;
    for (const LogEntry& entry : batch) status.Update(place->Write(entry));
    status.Update(place->Tidy());
    if (!std::exchange(is_failing, !status.ok()) && is_failing)
      WriteWhole(STDERR_FILENO,
                 Notice("a log output is failing",
                        {"error", absl::StrCat(name, ": ", status.message())}, as_json)
                     .line)
          .IgnoreError();
  }

  std::string name;
  std::unique_ptr<LogOutput> place;
  bool is_failing = false;
};

const metrics::Counter dropped_lines("bulkhead_log_lines_dropped_total",
                                     "Log lines dropped because an output was slow.");

}  // namespace

std::string FormatLogLine(std::string_view component, const log::Record& record, bool as_json) {
  std::string fields = "\"component\":" + JsonString(component);
  for (const log::Field& field : record.fields) {
    absl::StrAppend(&fields, ",", JsonString(field.key), ":",
                    field.is_number ? field.value : JsonString(field.value));
  }
  const std::string time = absl::FormatTime(
      "%Y-%m-%dT%H:%M:%E6SZ", absl::FromUnixMicros(record.unix_micros), absl::UTCTimeZone());
  const char* level = log::LevelName(record.level);
  if (!as_json)
    return absl::StrCat(time, "\t", level, "\t", record.caller, "\t", record.message, "\t{", fields,
                        "}");
  return absl::StrCat(R"({"level":")", level, R"(","ts":")", time, R"(","caller":)",
                      JsonString(record.caller), R"(,"msg":)", JsonString(record.message), ",",
                      fields, "}");
}

struct LogWriter::Queue {
  void Serve(std::vector<Output>& outputs, bool as_json) {
    std::unique_lock lock(mutex);
    while (!closing || !lines.empty()) {
      changed.wait(lock, [this] { return closing || !lines.empty(); });
      std::vector<LogEntry> batch = std::exchange(lines, {});
      bytes = 0;
      if (dropped > 0) {
        batch.push_back(Notice("dropped log lines because the output was slow",
                               {"lines", std::exchange(dropped, 0)}, as_json));
      }
      lock.unlock();
      for (Output& output : outputs) output.Write(batch, as_json);
      lock.lock();
    }
    finished = true;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<LogEntry> lines;
  size_t bytes = 0;
  uint64_t dropped = 0;
  bool closing = false;
  bool finished = false;
};

absl::StatusOr<std::unique_ptr<LogWriter>> LogWriter::Open(const Settings& settings) {
  const bool as_json = settings.log_format == "json";
  std::vector<Output> outputs;
  std::set<std::pair<LogTarget, std::string>> seen;
  for (const std::string& name : settings.log_outputs) {
    const LogTarget target = LogTargetOf(name);
    if (!seen.emplace(target, target == LogTarget::kFile ? name : "").second) continue;
    auto output = OpenOutput(name, settings);
    if (!output.ok())
      return absl::FailedPreconditionError(
          absl::StrCat("--log-outputs: ", output.status().message()));
    outputs.push_back({name, *std::move(output)});
  }
  if (outputs.empty()) outputs.push_back({"stderr", OpenLogStream(STDERR_FILENO)});
  auto queue = std::make_shared<Queue>();
  std::thread([queue, outputs = std::move(outputs), as_json]() mutable {
    queue->Serve(outputs, as_json);
  }).detach();
  return std::unique_ptr<LogWriter>(new LogWriter(std::move(queue), as_json));
}

LogWriter::~LogWriter() {
  std::unique_lock lock(queue_->mutex);
  queue_->closing = true;
  queue_->changed.notify_all();
  queue_->changed.wait_for(lock, kFinalFlushTime, [this] { return queue_->finished; });
}

void LogWriter::Write(std::string_view component, const log::Record& record) {
  LogEntry entry = MakeEntry(component, record, as_json_);
  const std::lock_guard lock(queue_->mutex);
  if (queue_->bytes > kQueueBytesMax) {
    ++queue_->dropped;
    dropped_lines.Add();
    return;
  }
  queue_->bytes += entry.line.size();
  queue_->lines.push_back(std::move(entry));
  queue_->changed.notify_all();
}

void LogWriter::CountDropped(uint64_t lines) {
  const std::lock_guard lock(queue_->mutex);
  queue_->dropped += lines;
  dropped_lines.Add(lines);
}

}  // namespace bulkhead::supervisor
