#include "shared/offline/job.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <iostream>

#include "shared/base/status.h"
#include "shared/disk/lock_files.h"
#include "shared/disk/paths.h"

namespace bulkhead::offline {
namespace {

constexpr Duration kReportPause = std::chrono::milliseconds(200);
// The program, the mode, the version, the command and the directory.
constexpr size_t kFixedWords = 5;

void Say(std::string_view word, const std::string& text) {
  const std::string line = absl::StrCat(ToAbsl(word), absl::CEscape(text), "\n");
  (void)std::fputs(line.c_str(), stderr);
}

[[noreturn]] void FailOnArgument(std::string_view name) {
  Fail(absl::InvalidArgumentError(
      absl::StrCat("the argument \"", ToAbsl(name), "\" is missing or malformed")));
}

absl::Status RunCommand(const std::vector<std::string>& words, const Commands& commands) {
  const auto command = words.size() < kFixedWords ? commands.end() : commands.find(words[3]);
  if (command == commands.end() || words[2] != kProtocolVersion) {
    return absl::FailedPreconditionError(
        words[0] + " does not know this offline command; install one release's programs together");
  }
  Arguments arguments;
  for (size_t i = kFixedWords; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    if (equals == std::string::npos) FailOnArgument(words[i]);
    arguments.emplace(words[i].substr(0, equals), words[i].substr(equals + 1));
  }
  Job job(words[4], std::move(arguments));
  Fd lock;
  RETURN_IF_ERROR(disk::Lock(job.directory(), lock));
  if (!lock.valid()) return absl::NotFoundError(disk::Show(job.directory()) + " does not exist");
  // The directory may be a data directory or a log's, so try the lock file of each.
  Fd member_lock;
  Fd log_lock;
  RETURN_IF_ERROR(disk::Lock(disk::Path(job.directory()) / disk::kMemberLockFile, member_lock));
  RETURN_IF_ERROR(disk::Lock(disk::Path(job.directory()) / disk::kLogLockFile, log_lock));
  umask(077);
  RETURN_IF_ERROR(command->second(job));
  return std::cout.flush() ? absl::OkStatus() : ErrnoError("cannot write the output");
}

}  // namespace

void Fail(const absl::Status& status) {
  std::cout.flush();
  Say(kErrorWord, absl::StrCat(status.raw_code(), " ", status.message()));
  _exit(1);
}

void Warn(std::string_view text) { Say(kWarningWord, std::string(text)); }

void Tell(std::string_view name, int64_t value) {
  Say(kFactWord, absl::StrCat(ToAbsl(name), " ", value));
}

const std::string& Job::Text(std::string_view name) const {
  const auto found = arguments_.find(name);
  if (found == arguments_.end()) FailOnArgument(name);
  return found->second;
}

uint64_t Job::Number(std::string_view name) const {
  uint64_t number = 0;
  if (!absl::SimpleAtoi(Text(name), &number)) FailOnArgument(name);
  return number;
}

std::vector<std::string> Job::All(std::string_view name) const {
  std::vector<std::string> values;
  const auto [first, end] = arguments_.equal_range(name);
  for (auto argument = first; argument != end; ++argument) values.push_back(argument->second);
  return values;
}

void Job::Report(std::string_view stage, uint64_t done, uint64_t total) {
  const TimePoint now = std::chrono::steady_clock::now();
  if (now < next_report_ && done < total) return;
  next_report_ = now + kReportPause;
  Say(kProgressWord, absl::StrCat(done, " ", total, " ", ToAbsl(stage)));
}

std::optional<int> Serve(int argc, char** argv, const Commands& commands) {
  if (argc < 2 || argv[1] != kModeWord) return std::nullopt;
  if (const absl::Status status = RunCommand({argv, argv + argc}, commands); !status.ok()) {
    Fail(status);
  }
  return 0;
}

}  // namespace bulkhead::offline
