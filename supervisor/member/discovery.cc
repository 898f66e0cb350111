#include "supervisor/member/discovery.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "shared/base/fd.h"
#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/discovery/job.h"
#include "shared/subprocess/subprocess.h"
#include "supervisor/process/environment.h"
#include "supervisor/settings/flag_values.h"
#include "supervisor/settings/text_file.h"

namespace bulkhead::supervisor {
namespace {

using discovery::Members;

constexpr size_t kReportBytesMax = 1 << 20;

absl::Status Refuse(absl::string_view why) { return absl::FailedPreconditionError(why); }

// Starts `bulkheadctl discover`. The job may hold a password, so it goes on standard input rather
// than on the command line, which any user can read.
absl::StatusOr<pid_t> StartDiscoverCommand(const discovery::Job& job, const Fd& output) {
  const std::string path = subprocess::SiblingPath("bulkheadctl");
  if (access(path.c_str(), X_OK) != 0) return ErrnoError("discovery cannot run " + Quote(path));
  const absl::StatusOr<std::string> text = discovery::EncodeJob(job);
  RETURN_IF_ERROR(text.status());
  const Fd input(memfd_create("discovery", MFD_CLOEXEC));
  if (!input.valid()) return ErrnoError("memfd_create");
  RETURN_IF_ERROR(WriteWhole(input.get(), *text));
  lseek(input.get(), 0, SEEK_SET);
  // Signals stay blocked, because the supervisor acts on those sent to the whole group. Other
  // descriptors stay open, because a --discovery-* flag may name a file as /dev/fd/N.
  const pid_t pid =
      subprocess::Start({{path, "discover"}, ChildEnvironment()},
                        {.dies_with_thread = true,
                         .files = {{STDIN_FILENO, input.get()}, {STDOUT_FILENO, output.get()}},
                         .keeps_other_files = true});
  if (pid < 0) return ErrnoError("fork");
  return pid;
}

// Returns the number of a signal that came first, or 0.
absl::StatusOr<int> AwaitMembers(const Fd& reports, log::Level lowest, LogWriter& log_writer,
                                 Members& members) {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  const Fd signals(signalfd(-1, &stop, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals.valid()) return ErrnoError("signalfd");
  std::string text;
  while (text.size() < kReportBytesMax) {
    std::array<pollfd, 2> waits = {{{signals.get(), POLLIN, 0}, {reports.get(), POLLIN, 0}}};
    poll(waits.data(), waits.size(), -1);
    if (signalfd_siginfo info{}; read(signals.get(), &info, sizeof info) > 0)
      return static_cast<int>(info.ssi_signo);
    if (waits[1].revents == 0) continue;
    std::array<char, 4096> block{};
    const ssize_t count = read(reports.get(), block.data(), block.size());
    if (count <= 0) break;
    text.append(block.data(), count);
    for (size_t end = text.find('\n'); end != std::string::npos; end = text.find('\n')) {
      const auto report = discovery::DecodeReport(text.substr(0, end));
      RETURN_IF_ERROR(report.status());
      text.erase(0, end + 1);
      if (!report->error.empty()) return Refuse(report->error);
      if (!report->log) {
        members = report->members;
        return 0;
      }
      if (report->log->level >= lowest) log_writer.Write("discovery", *report->log);
    }
  }
  return absl::InternalError("bulkheadctl discover ended without an answer");
}

absl::StatusOr<int> Find(const Settings& settings, LogWriter& log_writer, Members& members) {
  const Config& config = settings.config;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoError("pipe");
  const Fd reports(ends[0]);
  const absl::StatusOr<pid_t> pid =
      StartDiscoverCommand({settings.discovery, config.name, config.initial_advertise_peer_urls,
                            config.peer_tls.trusted_ca_file.empty() && !config.peer_tls.auto_tls},
                           Fd(ends[1]));
  RETURN_IF_ERROR(pid.status());
  const absl::Cleanup reap = [&] {
    kill(*pid, SIGKILL);
    waitpid(*pid, nullptr, 0);
  };
  return AwaitMembers(reports, log::ParseLevel(config.log_level).value_or(log::Level::kInfo),
                      log_writer, members);
}

// The record is synced before any log exists, and is read only once a log does, so a torn record is
// never read.
absl::Status WriteRecord(const std::filesystem::path& path, const Members& members) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  const Fd dir(open(path.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  if (file.valid() && WriteWhole(file.get(), discovery::EncodeReport({.members = members})).ok() &&
      fsync(file.get()) == 0 && fsync(dir.get()) == 0)
    return absl::OkStatus();
  return ErrnoError("cannot write " + Quote(path.string()));
}

// Without a record the initial cluster stays empty, and Raft refuses to found one.
Members ReadRecord(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  const auto report = text.ok() ? discovery::DecodeReport(*text) : text.status();
  if (report.ok()) return report->members;
  if (!absl::IsNotFound(report.status()))
    log::Warn("cannot read what the first start discovered",
              {{"path", path}, {"error", report.status()}});
  return {};
}

}  // namespace

absl::StatusOr<int> Discover(Settings& settings, bool is_new, LogWriter& log_writer) {
  if (!settings.discovery.enabled()) return 0;
  Config& config = settings.config;
  const std::string path = config.data_dir + "/member/discovered.json";
  Members members;
  if (is_new) {
    absl::StatusOr<int> signal = Find(settings, log_writer, members);
    if (!signal.ok() || *signal != 0) return signal;
    RETURN_IF_ERROR(WriteRecord(path, members));
    log::Info("discovered the cluster", {{"initial-cluster", FormatValue(members)}});
  } else {
    members = ReadRecord(path);
  }
  config.initial_cluster = members;
  // DNS may spell our address another way, and every member must hash the same text into our id.
  if (members.contains(config.name)) config.initial_advertise_peer_urls = members[config.name];
  if (!settings.discovery.token.empty()) config.initial_cluster_token = settings.discovery.token;
  return 0;
}

}  // namespace bulkhead::supervisor
