#include "supervisor/member/trace_exporter.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/trace/exporter.h"
#include "supervisor/process/program.h"
#include "supervisor/process/service_manager.h"

namespace bulkhead::supervisor {

TraceExporter::TraceExporter(EventLoop& loop, const Config& config, int runtime_dir, int board)
    : loop_(loop),
      config_(config),
      runtime_dir_(runtime_dir),
      board_(board),
      restart_timer_(loop, [this] { Start(); }) {
  Start();
}

void TraceExporter::Start() {
  started_at_ = loop_.now();
  if (const absl::Status status = Spawn(); !status.ok()) {
    log::Error("cannot start the trace exporter", {{"error", status}});
    return RestartLater();
  }
  watch_.emplace(loop_, pipe_.get(), [this] { Read(); });
}

absl::Status TraceExporter::Spawn() {
  const absl::StatusOr<std::string> own_path = OwnPath();
  RETURN_IF_ERROR(own_path.status());
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return ErrnoError("pipe");
  pipe_.Reset(ends[0]);
  const Fd theirs(ends[1]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup destroy = [&] { posix_spawn_file_actions_destroy(&actions); };
  // The board may be where the directory is going.
  const int spare = std::max({runtime_dir_, board_, trace::kExporterBoardFd}) + 1;
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, board_, spare);
  posix_spawn_file_actions_adddup2(&actions, runtime_dir_, trace::kExporterRuntimeDirFd);
  posix_spawn_file_actions_adddup2(&actions, spare, trace::kExporterBoardFd);
  posix_spawn_file_actions_addclosefrom_np(&actions, trace::kExporterBoardFd + 1);

  std::vector<std::string> words = {
      std::filesystem::path(DaemonPath(*own_path, ipc::Component::kApi))
          .replace_filename("bulkhead-trace"),
      config_.distributed_tracing_address, config_.distributed_tracing_service_name,
      config_.distributed_tracing_instance_id};
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, argv[0], &actions, nullptr, argv.data(), DaemonEnvironment().get());
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + words[0]);
  log::Info("started the trace exporter",
            {{"pid", pid}, {"address", config_.distributed_tracing_address}});
  return absl::OkStatus();
}

void TraceExporter::Read() {
  std::array<char, 4096> buffer{};
  const ssize_t size = read(pipe_.get(), buffer.data(), buffer.size());
  if (size < 0) return;
  for (const absl::string_view line :
       absl::StrSplit(absl::string_view(buffer.data(), size), '\n', absl::SkipEmpty())) {
    log::Warn("trouble in exporting traces", {{"error", ToStd(line)}});
  }
  if (size > 0) return;
  log::Error("the trace exporter died");
  loop_.Defer([this] { watch_.reset(); });
  RestartLater();
}

void TraceExporter::RestartLater() {
  restart_timer_.StartAfter(backoff_.After(loop_.now() - started_at_) + std::chrono::seconds(1));
}

}  // namespace bulkhead::supervisor
