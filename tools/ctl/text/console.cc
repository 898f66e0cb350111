#include "tools/ctl/text/console.h"

#include <poll.h>
#include <sys/ioctl.h>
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

namespace bulkhead::ctl {
namespace {

// No gRPC message is larger.
constexpr size_t kInputBytesMax = INT32_MAX;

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

// A job in the background would be stopped for touching the terminal.
KeyReader::KeyReader()
    : is_terminal_(tcgetpgrp(STDIN_FILENO) == getpgrp() &&
                   tcgetattr(STDIN_FILENO, &echoing_terminal) == 0) {
  if (!is_terminal_) return;
  for (const int number : {SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM})
    (void)signal(number, EchoAndDie);
  termios keys = echoing_terminal;
  keys.c_lflag &= ~tcflag_t{ECHO | ICANON};
  keys.c_cc[VMIN] = 1;
  tcsetattr(STDIN_FILENO, TCSANOW, &keys);
}

KeyReader::~KeyReader() {
  if (is_terminal_) tcsetattr(STDIN_FILENO, TCSANOW, &echoing_terminal);
}

bool KeyReader::AwaitKey(char key, TimePoint time) {
  for (TimePoint now = Clock::now(); now < time; now = Clock::now()) {
    pollfd input{input_open_ ? STDIN_FILENO : -1, POLLIN, 0};
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(
        std::min<Duration>(time - now, std::chrono::hours(1)));
    if (poll(&input, 1, static_cast<int>(wait.count())) <= 0) continue;
    char pressed = 0;
    input_open_ = read(STDIN_FILENO, &pressed, 1) == 1;
    if (pressed == key) return true;
  }
  return false;
}

ScreenSize Screen() {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0) return {};
  return {window.ws_col, window.ws_row};
}

std::string Wrap(const std::string& lead, const std::string& text, size_t columns_max) {
  const size_t columns = std::min(Screen().columns, columns_max);
  if (columns <= lead.size()) return lead + text + '\n';
  const size_t width = columns - lead.size();
  std::string lines = lead;
  std::string_view rest = text;
  while (rest.size() > width) {
    size_t end = rest.rfind(' ', width);
    if (end == std::string_view::npos) end = rest.find(' ');
    if (end == std::string_view::npos) break;
    lines.append(rest.substr(0, end)).append("\n").append(lead.size(), ' ');
    rest.remove_prefix(end + 1);
  }
  return lines.append(rest).append("\n");
}

void TakeHangUpForStop() {
  if (signal(SIGHUP, SIG_IGN) != SIG_IGN)
    (void)signal(SIGHUP, [](int /*number*/) { kill(getpid(), SIGTERM); });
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

}  // namespace bulkhead::ctl
