#include "supervisor/log/log_output.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>

#include "shared/base/fd.h"
#include "shared/base/status.h"
#include "shared/log_file/log_file.h"
#include "shared/systemd/sockets.h"

namespace bulkhead::supervisor {
namespace {

class Stream : public LogOutput {
 public:
  explicit Stream(int fd) : fd_(fd) {}
  absl::Status Write(const LogEntry& entry) override { return WriteWhole(fd_, entry.line); }

 private:
  int fd_;
};

class File : public LogOutput {
 public:
  File(std::filesystem::path path, const std::optional<LogRotation>& rotation)
      : file_(std::move(path), rotation) {}

  absl::Status Open() { return file_.Open(); }
  absl::Status Write(const LogEntry& entry) override { return file_.Write(entry.line); }
  absl::Status Tidy() override { return file_.Tidy(); }

 private:
  LogFile file_;
};

// The prefix keeps a field from posing as one that the journal defines.
std::string JournalName(const std::string& key) {
  constexpr size_t kNameBytesMax = 64;
  std::string name = ("BULKHEAD_" + key).substr(0, kNameBytesMax);
  for (char& c : name) c = absl::ascii_isalnum(c) ? absl::ascii_toupper(c) : '_';
  return name;
}

class Journal : public LogOutput {
 public:
  absl::Status Write(const LogEntry& entry) override {
    if (Send(entry)) return absl::OkStatus();
    return WriteWhole(STDERR_FILENO, entry.line);
  }

 private:
  static bool Send(const LogEntry& entry) {
    constexpr std::array kPriorities = {LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERR, LOG_CRIT};
    const log::Record& record = entry.record;
    const size_t colon = record.caller.rfind(':');
    systemd::JournalFields fields = {
        {"MESSAGE", entry.line.substr(0, entry.line.size() - 1)},
        {"PRIORITY",
         absl::StrCat(
             kPriorities[static_cast<size_t>(std::min(record.level, log::Level::kFatal))])},
        {"SYSLOG_IDENTIFIER", program_invocation_short_name},
        {"PACKAGE", record.caller.substr(0, record.caller.find('/'))},
        {"CODE_FILE", record.caller.substr(0, colon)},
        {"CODE_LINE", record.caller.substr(colon + 1)},
        {JournalName("component"), entry.component},
        {JournalName("msg"), record.message},
    };
    for (const log::Field& field : record.fields)
      fields.emplace_back(JournalName(field.key), field.value);
    return systemd::SendToJournal(fields);
  }
};

}  // namespace

std::unique_ptr<LogOutput> OpenLogStream(int fd) { return std::make_unique<Stream>(fd); }

std::unique_ptr<LogOutput> OpenJournal() { return std::make_unique<Journal>(); }

absl::StatusOr<std::unique_ptr<LogOutput>> OpenLogFile(const std::string& path,
                                                       const std::optional<LogRotation>& rotation) {
  std::error_code ignored;
  auto output = std::make_unique<File>(std::filesystem::absolute(path, ignored), rotation);
  RETURN_IF_ERROR(output->Open());
  return output;
}

}  // namespace bulkhead::supervisor
