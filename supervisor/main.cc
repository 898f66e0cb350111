// bulkhead: the supervisor of one member.
//
// Owns the flags, the lock on the data directory, the listening sockets, the rings and the four
// kinds of daemon. Writes only the directories' labels and the log output, and never sees a
// request.
//
// If it is killed, the kernel kills its daemons, and the ports and the lock are free at once. To be
// upgraded it execs the new binary, which keeps the daemons, the ports and the lock.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <iostream>
#include <thread>

#include "shared/base/backtrace.h"
#include "shared/base/status.h"
#include "shared/base/version.h"
#include "shared/config/initial_cluster.h"
#include "shared/offline/run.h"
#include "shared/subprocess/subprocess.h"
#include "supervisor/member/discovery.h"
#include "supervisor/proxies.h"
#include "supervisor/settings/discovery_settings.h"
#include "supervisor/settings/flags.h"
#include "supervisor/supervisor.h"
#include "supervisor/upgrade/reexec_resume.h"

namespace bulkhead::supervisor {
namespace {

using std::string_view_literals::operator""sv;

constexpr int kExitBadFlag = 2;

std::vector<std::string> command_line;

// Sets the signal mask, the standard streams and the limit on open files, which the daemons
// inherit.
void PrepareProcess() {
  FillClosedStandardStreams();
  // The log's thread cannot be relied on by then.
  OnCrash([](std::string_view backtrace) {
    for (const std::string_view part : {"the supervisor crashed; backtrace "sv, backtrace, "\n"sv})
      std::ignore = write(STDERR_FILENO, part.data(), part.size());
  });
  const sigset_t signals = SupervisedSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  (void)signal(SIGCHLD, SIG_DFL);  // If our parent left it ignored, no exit could be waited for.
  (void)signal(SIGPIPE, SIG_IGN);
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

absl::StatusOr<Ending> Supervise(const Settings& settings, const DataDir& data_dir,
                                 Listeners& listeners, LogWriter& log_writer,
                                 ReexecResume* resume) {
  absl::StatusOr<Ending> ending =
      Supervisor(settings, data_dir, listeners, log_writer, command_line).Run(resume);
  if (resume != nullptr && !ending.ok()) resume->Fail(ending.status());
  if (ending.ok() && ending->reexec) {
    listeners.KeepFiles();
  } else {
    data_dir.RemoveSockets();
  }
  return ending;
}

absl::StatusOr<Ending> ResumeMember(ReexecResume& resume, LogWriter& log_writer) {
  DataDir data_dir(resume.settings().config);
  data_dir.Restore(resume.state());
  Listeners listeners;
  listeners.Restore(resume.state());
  return Supervise(resume.settings(), data_dir, listeners, log_writer, &resume);
}

// Repeats CheckFirstStart while a name that it needs does not resolve, as happens in a new pod.
absl::Status AwaitFirstStart(const Settings& settings) {
  const TimePoint deadline = Clock::now() + kResolvePatience;
  absl::Status status = CheckFirstStart(settings);
  if (absl::IsUnavailable(status)) log::Warn("waiting for a name to resolve", {{"error", status}});
  while (absl::IsUnavailable(status) && Clock::now() < deadline &&
         offline::PendingStopSignal() == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    status = CheckFirstStart(settings);
  }
  return status;
}

absl::StatusOr<Ending> RunMember(Settings settings, LogWriter& log_writer) {
  const Config& config = settings.config;
  // Everything that can be refused is checked before anything is created.
  DataDir data_dir(config);
  RETURN_IF_ERROR(data_dir.Inspect());
  // With the ports still closed, so that members that start together do not wait for each other.
  const absl::Status checked =
      data_dir.is_new() ? AwaitFirstStart(settings) : data_dir.CheckAdoption();
  if (const int signal = offline::PendingStopSignal()) return Ending{.signal = signal};
  RETURN_IF_ERROR(checked);
  Listeners listeners;
  RETURN_IF_ERROR(listeners.Open(settings));
  umask(077);  // Only now, because other users may need to reach the unix sockets.
  RETURN_IF_ERROR(CheckAuditLog(config.audit_log));
  const absl::Status prepared = data_dir.Prepare();
  if (absl::IsCancelled(prepared)) return Ending{.signal = offline::PendingStopSignal()};
  RETURN_IF_ERROR(prepared);
  log::Info("starting Bulkhead", {{"version", kVersion},
                                  {"etcd-version", kEtcdVersion},
                                  {"name", config.name},
                                  {"data-dir", config.data_dir},
                                  {"wal-dir", config.wal_dir}});
  const absl::StatusOr<int> interruption = Discover(settings, data_dir.is_new(), log_writer);
  RETURN_IF_ERROR(interruption.status());
  if (*interruption != 0) return Ending{.signal = *interruption};
  return Supervise(settings, data_dir, listeners, log_writer, nullptr);
}

Ending Serve(const Settings& settings, std::vector<std::string> warnings, ReexecResume* resume) {
  PrepareProcess();
  auto log_writer = LogWriter::Open(settings);
  if (!log_writer.ok() && resume != nullptr) {
    resume->Fail(log_writer.status());
    // A member that is serving is worth more than its log file.
    warnings.push_back("logging to stderr instead: " + std::string(log_writer.status().message()));
    Settings plain = settings;
    plain.log_outputs = {"stderr"};
    plain.enable_log_rotation = false;
    log_writer = LogWriter::Open(plain);
  }
  if (!log_writer.ok()) {
    std::cerr << "bulkhead: " << log_writer.status().message() << '\n';
    return {.status = 1};
  }
  log::SetSink(log::ParseLevel(settings.config.log_level).value_or(log::Level::kInfo),
               [&](const log::Record& record) { (*log_writer)->Write("supervisor", record); });
  for (const std::string& warning : warnings)
    log::Warn("check the configuration", {{"warning", warning}});
  const absl::StatusOr<Ending> ending =
      resume != nullptr ? ResumeMember(*resume, **log_writer) : RunMember(settings, **log_writer);
  if (!ending.ok()) {
    log::Write(log::Level::kFatal, "cannot start", {{"error", ending.status()}});
  } else if (!ending->reexec) {
    log::Info("stopped");
  }
  log::SetSink(log::Level::kWarn, nullptr);
  return ending.value_or(Ending{.status = 1});
}

// Ends the process by the signal that stopped it, as etcd does, so that the sender sees that it
// worked. Returns if we are PID 1, which such a signal cannot kill.
void DieBySignal(int number) {
  prctl(PR_SET_DUMPABLE, 0);  // No core dump: the fault, if any, was in a daemon.
  (void)signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  (void)raise(number);
}

[[noreturn]] void End(const Ending& ending) {
  if (ending.reexec) ExecSuccessor(*ending.reexec);
  if (ending.signal != 0) DieBySignal(ending.signal);
  _exit(ending.status);  // Not exit, which would wait for a log output that is blocked.
}

// Scripts that run etcd read its version from the first line.
void PrintVersion(const std::filesystem::path& program) {
  const std::string ours = std::string("Bulkhead Version: ") + kVersion + '\n';
  const std::string etcds = std::string("etcd Version: ") + kEtcdVersion + '\n';
  std::cout << (program.filename().string().starts_with("etcd") ? etcds + ours : ours + etcds);
}

int Main(int argc, char** argv) {
  if (argc < 1) return kExitBadFlag;
  if (argc > 1 && IsProxyCommand(argv[1])) return ExecProxy(argv);
  command_line.assign(argv, argv + argc);
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() == 1 && arguments.front() == kReexecTrialFlag) return RunReexecTrial();
  if (const auto resume = ReexecResume::Begin(argv))
    End(Serve(resume->settings(), {}, resume.get()));

  std::vector<std::string> warnings;
  const absl::StatusOr<Settings> settings =
      ReadSettings(arguments, subprocess::Environment(), warnings);
  if (!settings.ok() || settings->check_config) {
    for (const std::string& warning : warnings)
      std::cerr << "bulkhead: warning: " << warning << '\n';
  }
  if (!settings.ok()) {
    std::cerr << "bulkhead: " << settings.status().message() << "\nSee bulkhead --help.\n";
    return absl::IsInvalidArgument(settings.status()) ? kExitBadFlag : 1;
  }
  if (settings->show_help) {
    std::cout << HelpText();
    return 0;
  }
  if (settings->show_version) {
    PrintVersion(argv[0]);
    return 0;
  }
  if (settings->check_config) {
    std::cout << settings->description;
    return 0;
  }
  End(Serve(*settings, warnings, nullptr));
}

}  // namespace
}  // namespace bulkhead::supervisor

int main(int argc, char** argv) { return bulkhead::supervisor::Main(argc, argv); }
