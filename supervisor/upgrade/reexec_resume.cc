#include "supervisor/upgrade/reexec_resume.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "shared/base/status.h"
#include "shared/base/version.h"
#include "shared/control/operator.h"
#include "shared/subprocess/subprocess.h"
#include "supervisor/settings/live_settings.h"

namespace bulkhead::supervisor {
namespace {

// Holds "<descriptor of the state>,<descriptor of the previous program>". Every release must be
// able to read it, so the names of these variables cannot change.
constexpr const char* kDescriptorsVariable = "BULKHEAD_INHERITANCE";
constexpr const char* kRejectionVariable = "BULKHEAD_REJECTION";
// Resuming only duplicates descriptors and opens the log output.
constexpr unsigned kResumeSecondsMax = 10;
constexpr std::array kFatalSignals = {SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGALRM};

// The exec of a supervisor that is to resume from saved state. `descriptors` and `rejection` become
// the values of the two variables above.
subprocess::PreparedExec PrepareExec(std::vector<int> executables,
                                     std::vector<std::string> command_line,
                                     const std::string& descriptors, const std::string& rejection) {
  std::vector<std::string> environment = subprocess::Environment();
  environment.push_back(absl::StrCat(kDescriptorsVariable, "=", descriptors));
  environment.push_back(absl::StrCat(kRejectionVariable, "=", rejection));
  return subprocess::PreparedExec(
      {std::move(command_line), std::move(environment), std::move(executables)});
}

// An alarm would survive the exec.
void CancelAlarmAndRun(const subprocess::PreparedExec& exec) {
  alarm(0);
  exec.Run();
}

// How to become the previous supervisor again. The execs that a signal handler needs are prepared
// beforehand.
struct Rollback {
  subprocess::PreparedExec For(const std::string& reason) const {
    return PrepareExec({program}, command_line, descriptors, reason);
  }

  int program = -1;
  std::vector<std::string> command_line;
  std::string descriptors;
  subprocess::PreparedExec after_crash = For("it crashed while taking over");
  subprocess::PreparedExec after_hang = For("it hung while taking over");
  std::array<struct sigaction, kFatalSignals.size()> old_actions{};
};
std::unique_ptr<Rollback> rollback;

void OnFatalSignal(int number) {
  // An exec from another thread would end the main one, and the daemons with it.
  if (gettid() != getpid()) {
    tgkill(getpid(), getpid(), number);
    for (;;) pause();
  }
  CancelAlarmAndRun(number == SIGALRM ? rollback->after_hang : rollback->after_crash);
  _exit(1);
}

void ArmRollback() {
  struct sigaction action {};
  action.sa_handler = OnFatalSignal;
  action.sa_flags = SA_NODEFER;  // Otherwise the signal would stay blocked after the exec.
  for (size_t i = 0; i < kFatalSignals.size(); ++i)
    sigaction(kFatalSignals[i], &action, &rollback->old_actions[i]);
  alarm(kResumeSecondsMax);
}

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread.
std::string TakeVariable(const char* name) {
  const char* found = std::getenv(name);
  std::string value = found == nullptr ? "" : found;
  unsetenv(name);
  return value;
}
// NOLINTEND(concurrency-mt-unsafe)

absl::StatusOr<Settings> SettingsOf(const ReexecState& state) {
  std::optional<Config> config = control::Decode<Config>(state.config);
  if (!config) return absl::DataLossError("cannot read the running configuration");
  return RestoreSettings(state.settings, *std::move(config));
}

// Returns the descriptor of the file or, if that has changed, of the sealed copy.
int Executable(const KeptProgram& kept) {
  const auto program = Inherit(kept);
  return program->executable() == program->file() ? kept.file : kept.copy;
}

}  // namespace

control::Build SupervisorBuild() {
  return {kVersion,
          "supervisor",
          {{"control protocol", control::kProtocolVersion},
           {"ring protocol", ipc::kProtocolVersion},
           {"operator protocol", control::kOperatorVersion},
           {"inheritance format", kReexecStateVersion}}};
}

int RunReexecTrial() {
  const absl::StatusOr<ReexecState> state = ReadReexecState(STDIN_FILENO);
  const absl::Status status = state.ok() ? SettingsOf(*state).status() : state.status();
  std::cout << (status.ok() ? control::Encode(SupervisorBuild()) : std::string(status.message()));
  return status.ok() ? 0 : 1;
}

void ExecSuccessor(const ReexecFiles& reexec) {
  const ReexecState& state = reexec.state;
  for (const int fd : state.descriptors) fcntl(fd, F_SETFD, 0);
  fcntl(reexec.file(), F_SETFD, 0);
  // Once we no longer run the previous file, nothing keeps it from being overwritten.
  const int previous = Executable(state.previous);
  const std::string descriptors = absl::StrCat(reexec.file(), ",", previous);
  CancelAlarmAndRun(
      PrepareExec({Executable(state.next), state.next.copy}, state.command_line, descriptors, ""));
  CancelAlarmAndRun(PrepareExec({previous, state.previous.copy}, state.command_line, descriptors,
                                "it cannot be executed"));
  std::cerr << "bulkhead: " << ErrnoError("cannot execute the supervisor").message() << '\n';
  _exit(1);
}

std::unique_ptr<ReexecResume> ReexecResume::Begin(char** argv) {
  const std::string descriptors = TakeVariable(kDescriptorsVariable);
  if (descriptors.empty()) return nullptr;
  std::unique_ptr<ReexecResume> resume(new ReexecResume);
  resume->rejection_ = TakeVariable(kRejectionVariable);
  const std::pair<std::string, std::string> numbers = absl::StrSplit(descriptors, ',');
  int file = -1;
  int previous = -1;
  if (absl::SimpleAtoi(numbers.first, &file)) resume->file_.Reset(file);
  if (absl::SimpleAtoi(numbers.second, &previous) && resume->rejection_.empty()) {
    std::vector<std::string> command_line;
    for (; *argv != nullptr; ++argv) command_line.emplace_back(*argv);
    rollback.reset(new Rollback{previous, std::move(command_line), descriptors});
    ArmRollback();
  }
  if (const absl::Status status = resume->Read(); !status.ok()) {
    resume->Fail(status);
    std::cerr << "bulkhead: " << status.message() << '\n';
    _exit(1);
  }
  RestoreOwnPath(resume->state_.own_path);
  // Older kernels name a process after the descriptor that it was started from.
  prctl(PR_SET_NAME, resume->state_.process_name.c_str());
  return resume;
}

absl::Status ReexecResume::Read() {
  absl::StatusOr<ReexecState> state = ReadReexecState(file_.get());
  RETURN_IF_ERROR(state.status());
  state_ = *std::move(state);
  absl::StatusOr<Settings> settings = SettingsOf(state_);
  RETURN_IF_ERROR(settings.status());
  settings_ = *std::move(settings);
  return absl::OkStatus();
}

void ReexecResume::Fail(const absl::Status& reason) const {
  if (rollback && file_.valid())
    CancelAlarmAndRun(rollback->For(absl::StrCat("it could not take over: ", reason.message())));
}

void ReexecResume::Complete() {
  if (rollback) {
    alarm(0);
    for (size_t i = 0; i < kFatalSignals.size(); ++i)
      sigaction(kFatalSignals[i], &rollback->old_actions[i], nullptr);
    rollback.reset();
  }
  file_.Reset();
  for (const int fd : std::exchange(state_.descriptors, {})) close(fd);
}

}  // namespace bulkhead::supervisor
