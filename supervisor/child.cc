#include "supervisor/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "shared/base/random.h"
#include "shared/base/status.h"
#include "shared/control/link.h"
#include "supervisor/flag_values.h"

namespace bulkhead::supervisor {
namespace {

constexpr Duration kLastingRun = std::chrono::seconds(2);
constexpr Duration kPauseFirst = std::chrono::milliseconds(25);
constexpr Duration kPauseMax = std::chrono::seconds(3);
constexpr int kExitCannotExecute = 127;

std::string ProgramName(ipc::Component component) {
  return std::string("bulkhead-") + control::ComponentName(component);
}

// Between fork and exec, in a process that had threads: only async-signal-safe calls.
[[noreturn]] void Become(int program, int link, pid_t parent, char* const* argv) {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(kExitCannotExecute);
  // A terminal or systemd signals the whole group, but stopping must go in our order.
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) (void)signal(number, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // Either may be at kLinkFd now.
  program = fcntl(program, F_DUPFD_CLOEXEC, control::kLinkFd + 1);
  link = fcntl(link, F_DUPFD_CLOEXEC, control::kLinkFd + 1);
  if (dup2(link, control::kLinkFd) >= 0) {
    close_range(control::kLinkFd + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    fexecve(program, argv, environ);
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

Duration Backoff::After(Duration lifetime) {
  failures_ = lifetime >= kLastingRun ? 0 : failures_ + 1;
  if (failures_ == 0) return {};
  return std::min(kPauseMax, kPauseFirst * (1 << std::min(failures_ - 1, 16)));
}

absl::StatusOr<Child> Child::Open(ipc::Component component) {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return absl::FailedPreconditionError("cannot read /proc/self/exe: " + error.message());
  const std::string path = self.parent_path() / ProgramName(component);
  Fd program(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!program.valid() || access(path.c_str(), X_OK) != 0)
    return ErrnoError("cannot run " + Quote(path));
  return Child(component, std::move(program));
}

absl::Status Child::Start(control::Message setup, const std::vector<int>& fds) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return ErrnoError("socketpair");
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  peer_.session = RandomId();
  setup.peer = peer_;
  RETURN_IF_ERROR(control::SendOnLink(ours.get(), setup, fds));

  std::string program_name = ProgramName(peer_.component);
  const std::array<char*, 2> argv = {program_name.data(), nullptr};
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return ErrnoError("fork");
  if (pid == 0) Become(program_.get(), theirs.get(), parent, argv.data());
  pid_ = pid;
  link_ = std::move(ours);
  return absl::OkStatus();
}

void Child::Send(const control::Message& message, const std::vector<int>& fds) {
  if (running() && !control::SendOnLink(link_.get(), message, fds).ok()) Kill();
}

void Child::Kill() const {
  if (running()) kill(pid_, SIGKILL);
}

std::string Child::Reaped() {
  pid_ = 0;
  const Fd link = std::move(link_);
  const auto last = control::ReceiveFromLink(link.get());
  return last.ok() && last->has_value() ? (*last)->message.text : std::string();
}

}  // namespace bulkhead::supervisor
