#include "shared/offline/run.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <vector>

#include "shared/base/status.h"
#include "shared/disk/paths.h"
#include "shared/subprocess/subprocess.h"

namespace bulkhead::offline {
namespace {

constexpr int kSignalCheckMillis = 100;
constexpr size_t kLineBytesMax = 64 << 10;

// A line that is not of the protocol, such as that of a failed CHECK, counts as a warning.
void HandleLine(const std::string& line, const Listener& listener, absl::Status& error) {
  std::string unescaped;
  absl::string_view text = absl::CUnescape(line, &unescaped) ? unescaped : line;
  if (absl::ConsumePrefix(&text, ToAbsl(kProgressWord))) {
    const std::vector<std::string> words = absl::StrSplit(text, absl::MaxSplits(' ', 2));
    Progress progress{.stage = words.back()};
    if (words.size() == 3 && absl::SimpleAtoi(words[0], &progress.done) &&
        absl::SimpleAtoi(words[1], &progress.total)) {
      listener.on_progress(progress);
    }
  } else if (absl::ConsumePrefix(&text, ToAbsl(kFactWord))) {
    const std::pair<std::string, absl::string_view> words = absl::StrSplit(text, ' ');
    int64_t value = 0;
    if (listener.on_fact && absl::SimpleAtoi(words.second, &value)) {
      listener.on_fact(words.first, value);
    }
  } else if (absl::ConsumePrefix(&text, ToAbsl(kErrorWord))) {
    const std::vector<std::string> words = absl::StrSplit(text, absl::MaxSplits(' ', 1));
    int code = 0;
    const bool known = absl::SimpleAtoi(words.front(), &code) && code != 0;
    error = {known ? static_cast<absl::StatusCode>(code) : absl::StatusCode::kUnknown,
             words.back()};
  } else {
    listener.on_warning(std::string(absl::StripPrefix(text, ToAbsl(kWarningWord))));
  }
}

// Reads until the program closes `reports`, or a stop signal is pending.
absl::Status ReadReports(int reports, const Listener& listener) {
  absl::Status error;
  std::string line;
  std::array<char, 4096> buffer{};
  while (PendingStopSignal() == 0) {
    pollfd wanted{reports, POLLIN, 0};
    if (poll(&wanted, 1, kSignalCheckMillis) <= 0) continue;
    const ssize_t got = read(reports, buffer.data(), buffer.size());
    if (got == 0) return error;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return ErrnoError("read");
    for (const char byte : std::string_view(buffer.data(), static_cast<size_t>(got))) {
      if (byte == '\n') {
        HandleLine(std::exchange(line, {}), listener, error);
      } else if (line.size() < kLineBytesMax) {
        line.push_back(byte);
      }
    }
  }
  return absl::CancelledError("interrupted");
}

}  // namespace

int PendingStopSignal() {
  sigset_t pending;
  sigpending(&pending);
  for (const int number : {SIGTERM, SIGINT}) {
    if (sigismember(&pending, number) == 1) return number;
  }
  return 0;
}

absl::Status Run(const std::string& program, const std::string& command,
                 const std::string& directory, const Arguments& arguments,
                 const Listener& listener) {
  const std::string path = subprocess::SiblingPath(program);
  if (access(path.c_str(), X_OK) != 0) return ErrnoError("cannot run " + disk::Show(path));
  std::vector<std::string> words = {path, std::string(kModeWord), std::string(kProtocolVersion),
                                    command, directory};
  for (const auto& [name, value] : arguments) words.push_back(absl::StrCat(name, "=", value));

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoError("pipe");
  const Fd ours(ends[0]);
  Fd theirs(ends[1]);
  (void)signal(SIGCHLD, SIG_DFL);  // If our parent left it ignored, no exit could be waited for.
  const pid_t pid = subprocess::Start(
      {std::move(words)}, {.dies_with_thread = true, .files = {{STDERR_FILENO, theirs.get()}}});
  if (pid < 0) return ErrnoError("fork");
  theirs.Reset();

  absl::Status status = ReadReports(ours.get(), listener);
  if (!status.ok()) kill(pid, SIGKILL);
  int wait_status = 0;
  while (waitpid(pid, &wait_status, 0) < 0) {
    if (errno != EINTR) return ErrnoError("waitpid");
  }
  // The reader of the program's output, such as head, has exited. End as the program did.
  const bool unread = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGPIPE;
  if (unread) (void)raise(SIGPIPE);
  if (!status.ok() || wait_status == 0) return status;
  return absl::InternalError(
      WIFSIGNALED(wait_status)
          ? absl::StrCat(program, " was killed by signal ", WTERMSIG(wait_status))
          : absl::StrCat(program, " exited with status ", WEXITSTATUS(wait_status)));
}

}  // namespace bulkhead::offline
