#include "supervisor/log_writer.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <condition_variable>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "shared/base/status.h"

namespace bulkhead::supervisor {
namespace {

constexpr size_t kQueueBytesMax = 4 << 20;
constexpr auto kFinalFlushTime = std::chrono::seconds(1);

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

spdlog::sink_ptr OpenSink(const std::string& output) {
  if (output == "default" || output == "stderr")
    return std::make_shared<spdlog::sinks::stderr_sink_st>();
  if (output == "stdout") return std::make_shared<spdlog::sinks::stdout_sink_st>();
  if (output == "systemd/journal") {
    throw spdlog::spdlog_ex("use stderr, which systemd passes to the journal");
  }
  return std::make_shared<spdlog::sinks::basic_file_sink_st>(output);
}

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
  void Serve(spdlog::logger& logger, bool as_json) {
    std::unique_lock lock(mutex);
    while (!closing || !lines.empty()) {
      changed.wait(lock, [this] { return closing || !lines.empty(); });
      std::vector<std::string> batch = std::exchange(lines, {});
      bytes = 0;
      if (dropped > 0) {
        const log::Record notice{log::Level::kWarn,
                                 absl::ToUnixMicros(absl::Now()),
                                 "supervisor/log_writer.cc",
                                 "dropped log lines because the output was slow",
                                 {{"lines", std::exchange(dropped, 0)}}};
        batch.push_back(FormatLogLine("supervisor", notice, as_json));
      }
      lock.unlock();
      for (const std::string& line : batch)
        logger.log(spdlog::level::info, spdlog::string_view_t(line));
      logger.flush();
      lock.lock();
    }
    finished = true;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::string> lines;
  size_t bytes = 0;
  uint64_t dropped = 0;
  bool closing = false;
  bool finished = false;
};

absl::StatusOr<std::unique_ptr<LogWriter>> LogWriter::Open(const std::vector<std::string>& outputs,
                                                           bool as_json) {
  spdlog::logger logger("bulkhead");
  try {
    for (const std::string& output : outputs) logger.sinks().push_back(OpenSink(output));
    if (outputs.empty()) logger.sinks().push_back(OpenSink("default"));
  } catch (const spdlog::spdlog_ex& error) {
    return absl::FailedPreconditionError(absl::StrCat("--log-outputs: ", error.what()));
  }
  logger.set_pattern("%v");
  auto queue = std::make_shared<Queue>();
  std::thread([queue, logger = std::move(logger), as_json]() mutable {
    queue->Serve(logger, as_json);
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
  std::string line = FormatLogLine(component, record, as_json_);
  const std::lock_guard lock(queue_->mutex);
  if (queue_->bytes > kQueueBytesMax) {
    ++queue_->dropped;
    return;
  }
  queue_->bytes += line.size();
  queue_->lines.push_back(std::move(line));
  queue_->changed.notify_all();
}

void LogWriter::CountDropped(uint64_t lines) {
  const std::lock_guard lock(queue_->mutex);
  queue_->dropped += lines;
}

}  // namespace bulkhead::supervisor
