#include "supervisor/process/child.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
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
#include "supervisor/process/prioritizer.h"
#include "supervisor/process/service_manager.h"

namespace bulkhead::supervisor {
namespace {

constexpr Duration kLastingRun = std::chrono::seconds(2);
constexpr Duration kPauseFirst = std::chrono::milliseconds(25);
constexpr Duration kPauseMax = std::chrono::seconds(3);
constexpr int kExitCannotExecute = 127;

// Between fork and exec, in a process that had threads: only async-signal-safe calls.
[[noreturn]] void Become(int program, int copy, int link, pid_t parent, char* const* argv,
                         char* const* environment) {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(kExitCannotExecute);
  // A terminal or systemd signals the whole group, but stopping must go in our order.
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) (void)signal(number, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // Any of them may be at kLinkFd now.
  program = fcntl(program, F_DUPFD_CLOEXEC, control::kLinkFd + 1);
  copy = fcntl(copy, F_DUPFD_CLOEXEC, control::kLinkFd + 1);
  link = fcntl(link, F_DUPFD_CLOEXEC, control::kLinkFd + 1);
  if (dup2(link, control::kLinkFd) >= 0) {
    close_range(control::kLinkFd + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    fexecve(program, argv, environment);
    fexecve(copy, argv, environment);  // The file is open for writing, or has lost its permissions.
  }
  _exit(kExitCannotExecute);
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
  failures_ = lifetime >= kLastingRun ? 0 : failures_ + 1;
  if (failures_ == 0) return {};
  return std::min(kPauseMax, kPauseFirst * (1 << std::min(failures_ - 1, 16)));
}

absl::Status Child::Start(control::Message setup, const std::vector<int>& fds,
                          Prioritizer& prioritizer) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return ErrnoError("socketpair");
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  peer.session = RandomId();
  setup.peer = peer;
  RETURN_IF_ERROR(control::SendOnLink(ours.get(), setup, fds));

  std::string program_name = ProgramName(peer.component);
  const std::array<char*, 2> argv = {program_name.data(), nullptr};
  const int executable = program->executable();
  const DaemonEnvironment environment;
  const pid_t parent = getpid();
  // Only ever from the main thread: a daemon dies with the thread that forked it, and no other
  // outlives the supervisor's exec.
  const pid_t forked = prioritizer.Fork(peer.component);
  if (forked < 0) return ErrnoError("fork");
  if (forked == 0)
    Become(executable, program->copy(), theirs.get(), parent, argv.data(), environment.get());
  pid = forked;
  link = std::move(ours);
  return absl::OkStatus();
}

void Child::Send(const control::Message& message, const std::vector<int>& fds) const {
  if (!running()) return;
  const absl::Status status = control::SendOnLink(link.get(), message, fds);
  if (status.ok()) return;
  // If its end is closed, it is dying anyway.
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
  if (last_words.ok() && last_words->has_value()) exit_reason = (*last_words)->message.text;
  if (exit_reason.empty()) exit_reason = DescribeExit(wait_status);
}

}  // namespace bulkhead::supervisor
