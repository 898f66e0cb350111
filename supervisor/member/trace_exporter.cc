#include "supervisor/member/trace_exporter.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/subprocess/subprocess.h"
#include "shared/trace/exporter.h"
#include "supervisor/process/environment.h"
#include "supervisor/process/program.h"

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

  const std::string path = std::filesystem::path(DaemonPath(*own_path, ipc::Component::kApi))
                               .replace_filename("bulkhead-trace");
  const pid_t pid = subprocess::Start(
      {.words = {path, config_.distributed_tracing_address,
                 config_.distributed_tracing_service_name, config_.distributed_tracing_instance_id},
       .environment = ChildEnvironment()},
      {.files = {{STDERR_FILENO, theirs.get()},
                 {trace::kExporterRuntimeDirFd, runtime_dir_},
                 {trace::kExporterBoardFd, board_}},
       .waits_for_exec = true});
  if (const int error = errno; pid < 0) return absl::ErrnoToStatus(error, "cannot run " + path);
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
