#include "tools/ctl/console.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <iostream>
#include <thread>
#include <utility>

#include "shared/base/fd.h"
#include "shared/base/status.h"
#include "tools/ctl/exit.h"
#include "tools/ctl/go_text.h"

namespace bulkhead::ctl {
namespace {

// No gRPC message is larger.
constexpr size_t kInputBytesMax = INT32_MAX;
constexpr int kExitKilled = 255;

std::string unread;
termios echoing_terminal;
std::atomic<bool> stop_requested = false;

absl::Status ReadMore() {
  if (unread.size() > kInputBytesMax) return absl::ResourceExhaustedError("the input is too large");
  std::array<char, 65536> buffer;
  const ssize_t size = TEMP_FAILURE_RETRY(read(STDIN_FILENO, buffer.data(), buffer.size()));
  if (size < 0) return ErrnoError("cannot read standard input");
  unread.append(buffer.data(), static_cast<size_t>(size));
  return size == 0 ? absl::OutOfRangeError("EOF") : absl::OkStatus();
}

void EchoAndDie(int number) {
  tcsetattr(STDIN_FILENO, TCSANOW, &echoing_terminal);
  (void)signal(number, SIG_DFL);
  (void)raise(number);
}

void NoteStop(int number) {
  stop_requested = true;
  (void)signal(number, SIG_DFL);
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

absl::StatusOr<std::string> ReadLine(bool accept_unfinished) {
  size_t end = unread.find('\n');
  while (end == std::string::npos) {
    const size_t searched = unread.size();
    const absl::Status status = ReadMore();
    if (absl::IsOutOfRange(status) && accept_unfinished) return std::exchange(unread, "");
    RETURN_IF_ERROR(status);
    end = unread.find('\n', searched);
  }
  std::string line = unread.substr(0, end);
  unread.erase(0, end + 1);
  return line;
}

absl::StatusOr<std::string> ReadAllInput() {
  absl::Status status;
  while (status.ok()) status = ReadMore();
  if (!absl::IsOutOfRange(status)) return status;
  return std::exchange(unread, "");
}

bool InputIsReady() {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  while (unread.find('\n') == std::string::npos) {
    if (poll(&input, 1, 0) <= 0) return false;
    if (!ReadMore().ok()) break;
  }
  return true;
}

absl::StatusOr<std::string> AskPassword(const std::string& prompt) {
  const bool is_terminal = tcgetattr(STDIN_FILENO, &echoing_terminal) == 0;
  const auto handler = signal(SIGINT, is_terminal ? EchoAndDie : SIG_DFL);
  termios silent = echoing_terminal;
  silent.c_lflag &= ~tcflag_t{ECHO};
  if (is_terminal) tcsetattr(STDIN_FILENO, TCSANOW, &silent);
  std::cout << prompt << std::flush;
  absl::StatusOr<std::string> password = ReadLine(/*accept_unfinished=*/true);
  if (is_terminal) tcsetattr(STDIN_FILENO, TCSANOW, &echoing_terminal);
  (void)signal(SIGINT, handler);
  std::cout << '\n';
  if (password.ok() && password->ends_with('\r')) password->pop_back();
  return password;
}

void CatchStopSignals() {
  for (const int number : {SIGINT, SIGTERM}) (void)signal(number, NoteStop);
}

bool StopRequested() { return stop_requested; }

bool SleepUntil(TimePoint time, const std::function<bool()>& cancelled) {
  while (!cancelled || !cancelled()) {
    const Duration left = time - Clock::now();
    if (left <= Duration::zero()) return true;
    std::this_thread::sleep_for(std::min(left, kWakeInterval));
  }
  return false;
}

absl::Status RunProgram(std::vector<std::string> words, std::vector<std::string> variables) {
  const auto given = static_cast<ptrdiff_t>(variables.size());
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    if (std::none_of(variables.begin(), variables.begin() + given,
                     [name](const std::string& own) { return own.starts_with(name); })) {
      variables.emplace_back(text);
    }
  }
  std::cout.flush();
  (void)signal(SIGCHLD, SIG_DFL);  // Left ignored by our parent, it would hide the exit.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // A process that outlived us would otherwise hold our connections open.
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, words[0].c_str(), &actions, nullptr, Pointers(words).data(),
                                 Pointers(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  if (error != 0) return ErrnoError("cannot run " + Quote(words[0]));
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) return ErrnoError("cannot wait");
  if (WIFSIGNALED(status)) return Exit(kExitKilled, absl::StrCat("signal ", WTERMSIG(status)));
  const int code = WEXITSTATUS(status);
  return code == 0 ? absl::OkStatus() : Exit(code, absl::StrCat("exit status ", code));
}

}  // namespace bulkhead::ctl
