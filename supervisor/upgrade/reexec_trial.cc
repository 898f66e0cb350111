#include "supervisor/upgrade/reexec_trial.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "shared/base/quote.h"
#include "shared/subprocess/subprocess.h"
#include "supervisor/process/environment.h"
#include "supervisor/upgrade/compatibility.h"
#include "supervisor/upgrade/reexec_resume.h"

namespace bulkhead::supervisor {
namespace {

// A daemon that is stuck on its disk may lose a few log lines, but does not delay the exec for
// longer than this.
constexpr Duration kParkTimeout = std::chrono::seconds(3);
constexpr size_t kOutputBytesMax = 4 << 10;
constexpr size_t kErrorBytesMax = 300;

}  // namespace

ReexecTrial::ReexecTrial(EventLoop& loop, Daemons& daemons, const Program& next,
                         const ReexecFiles& draft, Duration timeout)
    : daemons_(daemons), limit_(loop, [] {}) {
  if (absl::Status status = StartTrial(next, draft); !status.ok()) verdict_ = std::move(status);
  limit_.StartAt(Clock::now() + timeout);
  daemons_.on_reaped = [this](pid_t pid, int wait_status) {
    if (pid != trial_pid_) return;
    trial_pid_ = 0;
    verdict_ = CheckTrial(wait_status);
  };
}

ReexecTrial::~ReexecTrial() {
  daemons_.on_reaped = nullptr;
  if (trial_pid_ != 0) kill(trial_pid_, SIGKILL);
}

absl::Status ReexecTrial::StartTrial(const Program& next, const ReexecFiles& draft) {
  for (const Slot& slot : daemons_.slots()) {
    if (!slot.other.running()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("process ", slot.other.pid, " from an earlier replacement has not exited"));
  }
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return ErrnoError("pipe");
  output_.Reset(ends[0]);
  const Fd theirs(ends[1]);
  const pid_t pid = subprocess::Start({.words = {"bulkhead", kReexecTrialFlag},
                                       .environment = ChildEnvironment(),
                                       .executables = {next.executable(), next.copy()}},
                                      {.dies_with_thread = true,
                                       .files = {{STDIN_FILENO, draft.file()},
                                                 {STDOUT_FILENO, theirs.get()},
                                                 {STDERR_FILENO, theirs.get()}}});
  if (pid < 0) return ErrnoError("fork");
  trial_pid_ = pid;
  return absl::OkStatus();
}

absl::Status ReexecTrial::CheckTrial(int wait_status) const {
  std::string output(kOutputBytesMax, '\0');
  output.resize(std::max<ssize_t>(read(output_.get(), output.data(), output.size()), 0));
  if (wait_status != 0) {
    const std::string error = output.substr(0, std::min(output.find('\n'), kErrorBytesMax));
    return absl::FailedPreconditionError(absl::StrCat("it failed a trial run (",
                                                      DescribeExit(wait_status), ")",
                                                      error.empty() ? "" : ": " + Quote(error)));
  }
  const auto build = control::Decode<control::Build>(output);
  if (!build) return absl::FailedPreconditionError("it is not a Bulkhead supervisor");
  return CheckCompatible(SupervisorBuild(), *build);
}

std::optional<absl::Status> ReexecTrial::Advance() {
  if (!verdict_ && !limit_.running())
    return absl::DeadlineExceededError("it did not finish a trial run within --upgrade-timeout");
  if (!verdict_ || !verdict_->ok()) return verdict_;
  if (park_ticket_ == 0) {
    park_ticket_ = daemons_.NewTicket();
    limit_.StartAfter(kParkTimeout);
  }
  bool parked = true;
  for (Child* child : daemons_.Running()) {
    parked &= daemons_.Task(*child, {.kind = control::Kind::kPark}, park_ticket_);
    // Its hello would be lost. The next supervisor starts it again.
    if (!child->connected && !limit_.running()) child->Kill();
  }
  return parked || !limit_.running() ? verdict_ : std::nullopt;
}

}  // namespace bulkhead::supervisor
