#include "tools/ctl/commands/program.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <thread>

#include "shared/base/fd.h"
#include "shared/subprocess/subprocess.h"
#include "tools/ctl/text/exit.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

constexpr int kExitKilled = 255;
constexpr int kPollMillis = 10;

// How a program ended, or why it did not start.
struct Outcome {
  int spawn_error = 0;
  int wait_status = 0;
};

// Adds to `variables` those of our own environment that it does not override.
subprocess::Invocation PrepareToSpawn(std::vector<std::string> words,
                                      std::vector<std::string> variables) {
  std::vector<std::string_view> overridden;
  overridden.reserve(variables.size());
  for (const std::string_view entry : variables)
    overridden.push_back(entry.substr(0, entry.find('=') + 1));
  const std::vector<std::string> ours = subprocess::Environment(overridden);
  variables.insert(variables.end(), ours.begin(), ours.end());
  std::cout.flush();
  (void)signal(SIGCHLD, SIG_DFL);  // If our parent left it ignored, no exit could be waited for.
  return {std::move(words), std::move(variables)};
}

// Returns an errno. The program gets none of our other descriptors, so if it outlives us it does
// not hold our connections open.
int Spawn(const subprocess::Invocation& invocation, pid_t& pid) {
  const Fd null(open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!null.valid()) return errno;
  pid = subprocess::Start(
      invocation,
      {.unblocks_signals = true, .files = {{STDIN_FILENO, null.get()}}, .waits_for_exec = true});
  return pid < 0 ? errno : 0;
}

absl::Status ToStatus(const Outcome& outcome, const std::string& program) {
  errno = outcome.spawn_error;
  if (outcome.spawn_error != 0) return ErrnoError("cannot run " + GoQuote(program));
  const int status = outcome.wait_status;
  if (WIFSIGNALED(status)) return Exit(kExitKilled, absl::StrCat("signal ", WTERMSIG(status)));
  const int code = WEXITSTATUS(status);
  return code == 0 ? absl::OkStatus() : Exit(code, absl::StrCat("exit status ", code));
}

std::vector<pid_t> Descendants() {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(entry->path().filename().string(), &pid)) continue;
    std::string stat;
    std::getline(std::ifstream(entry->path() / "stat"), stat, '\0');
    char state = 0;
    pid_t parent = 0;
    if (std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> parent) {
      children.emplace(parent, pid);
    }
  }
  std::vector<pid_t> family = {getpid()};
  for (size_t i = 0; i < family.size(); ++i) {
    while (const auto child = children.extract(family[i])) family.push_back(child.mapped());
  }
  family.erase(family.begin());
  return family;
}

// Stops every descendant, and returns when all have gone. This process must be a subreaper, so that
// it has a child for as long as it has a descendant. A descendant that we may not signal, as under
// sudo, is waited for.
void StopDescendants(Duration grace) {
  const TimePoint deadline = Clock::now() + grace;
  for (const pid_t pid : Descendants()) kill(pid, SIGTERM);
  for (pid_t reaped = 0; (reaped = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (reaped > 0) continue;
    if (Clock::now() >= deadline) {
      for (const pid_t pid : Descendants()) kill(pid, SIGKILL);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(kPollMillis));
  }
}

// The main function of the guard, a process between us and the program. When our end of `link`
// closes, even because we were killed, the guard stops the program and its descendants. A process
// group would not do: the program could leave it, and would lose the terminal.
Outcome Guard(int link, const subprocess::Invocation& invocation, Duration grace) {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  const Fd exits(signalfd(-1, &signals, SFD_NONBLOCK));
  if (!exits.valid() || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return {.spawn_error = errno};
  pid_t program = 0;
  if (const int error = Spawn(invocation, program)) return {.spawn_error = error};

  std::array<pollfd, 2> events = {{{link, POLLIN, 0}, {exits.get(), POLLIN, 0}}};
  while (events[0].revents == 0) {
    poll(events.data(), events.size(), -1);
    signalfd_siginfo ignored{};
    std::ignore = read(exits.get(), &ignored, sizeof ignored);
    int status = 0;
    for (pid_t pid = 0; events[0].revents == 0 && (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid == program) return {.wait_status = status};
    }
  }
  StopDescendants(grace);
  return {.wait_status = W_EXITCODE(0, SIGTERM)};
}

}  // namespace

absl::Status RunProgram(std::vector<std::string> words, std::vector<std::string> variables) {
  const subprocess::Invocation invocation = PrepareToSpawn(std::move(words), std::move(variables));
  pid_t pid = 0;
  Outcome outcome{.spawn_error = Spawn(invocation, pid)};
  if (outcome.spawn_error == 0 && TEMP_FAILURE_RETRY(waitpid(pid, &outcome.wait_status, 0)) < 0) {
    return ErrnoError("cannot wait");
  }
  return ToStatus(outcome, invocation.words[0]);
}

absl::Status RunProgramUntil(std::vector<std::string> words, std::vector<std::string> variables,
                             const std::function<bool()>& must_stop, Duration grace) {
  const subprocess::Invocation invocation = PrepareToSpawn(std::move(words), std::move(variables));
  std::array<int, 2> ends{};
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
      socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return ErrnoError("cannot run " + GoQuote(invocation.words[0]));
  }
  const Fd link(ends[0]);
  Fd guards_link(ends[1]);
  // Other threads may hold locks at this fork. The guard needs only malloc's, which glibc keeps
  // usable.
  const pid_t guard = fork();
  if (guard < 0) return ErrnoError("cannot run " + GoQuote(invocation.words[0]));
  if (guard == 0) {
    dup2(guards_link.get(), STDIN_FILENO);
    closefrom(STDERR_FILENO + 1);
    const Outcome outcome = Guard(STDIN_FILENO, invocation, grace);
    send(STDIN_FILENO, &outcome, sizeof outcome, MSG_NOSIGNAL);
    _exit(0);
  }
  guards_link.Reset();

  for (pollfd report{link.get(), POLLIN, 0}; poll(&report, 1, kPollMillis) <= 0;) {
    if (must_stop()) shutdown(link.get(), SHUT_WR);
  }
  Outcome outcome;
  const bool reported = recv(link.get(), &outcome, sizeof outcome, 0) == sizeof outcome;
  TEMP_FAILURE_RETRY(waitpid(guard, reported ? nullptr : &outcome.wait_status, 0));
  // If the guard was killed, its orphans are ours now.
  if (!reported || must_stop()) StopDescendants(grace);
  return ToStatus(outcome, invocation.words[0]);
}

}  // namespace bulkhead::ctl
