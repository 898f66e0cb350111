#include "supervisor/process/child.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "shared/base/random.h"
#include "shared/base/status.h"
#include "shared/control/link.h"
#include "shared/subprocess/subprocess.h"
#include "supervisor/process/environment.h"

namespace bulkhead::supervisor {
namespace {

constexpr Duration kLongRun = std::chrono::seconds(2);
constexpr Duration kPauseFirst = std::chrono::milliseconds(25);
constexpr Duration kPauseMax = std::chrono::seconds(3);

// Runs between fork and exec. Only the supervisor needs these capabilities.
void GiveUpPrivileges() {
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  for (const int capability : {CAP_SYS_NICE, CAP_SYS_RESOURCE, CAP_NET_BIND_SERVICE})
    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_LOWER, capability, 0, 0);
}

}  // namespace

void FillClosedStandardStreams() {
  // Each open takes the lowest free number.
  Fd null(open("/dev/null", O_RDWR));
  while (null.valid() && null.get() <= STDERR_FILENO) {
    null.Release();
    null.Reset(open("/dev/null", O_RDWR));
  }
}

std::string DescribeExit(int wait_status) {
  if (WIFSIGNALED(wait_status)) return absl::StrCat("killed by signal ", WTERMSIG(wait_status));
  return absl::StrCat("exit status ", WEXITSTATUS(wait_status));
}

Duration Backoff::After(Duration lifetime) {
  failures_ = lifetime >= kLongRun ? 0 : failures_ + 1;
  if (failures_ == 0) return {};
  return std::min(kPauseMax, kPauseFirst * (1 << std::min(failures_ - 1, 16)));
}

absl::Status Child::Start(control::Message setup, const std::vector<int>& fds,
                          std::function<void(pid_t)> before_exec) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return ErrnoError("socketpair");
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  peer.session = RandomId();
  setup.peer = peer;
  RETURN_IF_ERROR(control::SendOnLink(ours.get(), setup, fds));

  // The sealed copy is for a file that is open for writing, or has lost its permissions.
  const pid_t started = subprocess::Start(
      {.words = {ProgramName(peer.component)},
       .environment = ChildEnvironment(),
       .executables = {program->executable(), program->copy()}},
      {.while_held = std::move(before_exec),
       .in_child = GiveUpPrivileges,
       .dies_with_thread = true,
       // A terminal or systemd signals the whole group, but daemons must stop in our order.
       .ignored_signals = {SIGINT, SIGTERM, SIGHUP},
       .unblocks_signals = true,
       .files = {{control::kLinkFd, theirs.get()}}});
  if (started < 0) return ErrnoError("fork");
  pid = started;
  link = std::move(ours);
  return absl::OkStatus();
}

void Child::Send(const control::Message& message, const std::vector<int>& fds) const {
  if (!running()) return;
  const absl::Status status = control::SendOnLink(link.get(), message, fds);
  if (status.ok()) return;
  // A daemon that has closed its end of the link is dying anyway, and needs no log line.
  if (pollfd closed{.fd = link.get()}; poll(&closed, 1, 0) == 0) {
    log::Error("killing a daemon that takes no messages", {{"daemon", name()}, {"error", status}});
  }
  Kill();
}

void Child::Kill() const {
  if (running()) kill(pid, SIGKILL);
}

void Child::Reaped(int wait_status) {
  pid = 0;
  const auto last_words = control::ReceiveFromLink(link.get());
  link.Reset();
  if (last_words.ok() && last_words->has_value()) {
    exit_reason = (*last_words)->message.text;
    backtrace = (*last_words)->message.backtrace;
    absl::StripTrailingAsciiWhitespace(&backtrace);
  }
  if (exit_reason.empty()) exit_reason = DescribeExit(wait_status);
}

}  // namespace bulkhead::supervisor
