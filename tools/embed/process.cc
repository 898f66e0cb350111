#include "bulkhead/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <string_view>
#include <system_error>

namespace bulkhead::embed {
namespace {

constexpr int kExitCannotRun = 127;
constexpr off_t kOutputBytesMax = 64 << 20;

int MemoryFile(const std::string& content) {
  const int fd = memfd_create("bulkhead", MFD_CLOEXEC);
  if (fd >= 0 && pwrite(fd, content.data(), content.size(), 0) >= 0) return fd;
  throw std::system_error(errno, std::generic_category(), "cannot make a file in memory");
}

// Where the part of the output that is kept begins, and its size.
std::pair<off_t, off_t> KeptPart(int fd) {
  struct stat info {};
  fstat(fd, &info);
  const off_t size = std::min(info.st_size, kOutputBytesMax);
  return {info.st_size - size, size};
}

std::vector<char*> Environment() {
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("ETCD")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

}  // namespace

Process::Process(std::vector<std::string> words, const Options& options) : output_(MemoryFile({})) {
  fcntl(output_, F_SETFL, O_APPEND);
  const int input = MemoryFile(options.input);
  std::vector<char*> argv(words.size() + 1);
  std::transform(words.begin(), words.end(), argv.begin(),
                 [](std::string& word) { return word.data(); });
  const std::vector<char*> environment = Environment();
  const pid_t parent = getpid();

  const std::function<pid_t()> start = [&] {
    const pid_t pid = fork();
    if (pid != 0) return pid < 0 ? -errno : pid;
    // This process had threads, so nothing here may allocate.
    if (options.prepare) options.prepare();
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        dup2(input, STDIN_FILENO) >= 0 && dup2(output_, STDOUT_FILENO) >= 0 &&
        dup2(output_, STDERR_FILENO) >= 0 &&
        (options.directory.empty() || chdir(options.directory.c_str()) == 0)) {
      execvpe(argv[0], argv.data(), environment.data());
    }
    _exit(kExitCannotRun);
  };
  std::promise<pid_t> started;
  std::future<pid_t> pid = started.get_future();
  keeper_ = std::thread(
      [this, &start, started = std::move(started)]() mutable { KeepChild(start, started); });
  pid_ = pid.get();
  close(input);
  if (pid_ > 0) return;
  keeper_.join();
  close(output_);
  throw std::system_error(-pid_, std::generic_category(), "cannot start " + words.front());
}

// The kernel kills the child when the thread that forked it ends, so that cannot be the caller's.
void Process::KeepChild(const std::function<pid_t()>& start, std::promise<pid_t>& started) {
  const std::future<void> released = released_.get_future();
  const pid_t pid = start();
  started.set_value(pid);
  while (pid > 0 && released.wait_for(std::chrono::seconds(1)) == std::future_status::timeout) {
    const off_t dropped = KeptPart(output_).first;
    if (dropped > 0) fallocate(output_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, dropped);
  }
}

Process::~Process() {
  Kill();
  released_.set_value();
  keeper_.join();
  close(output_);
}

bool Process::Running() {
  if (!ending_.empty()) return false;
  int status = 0;
  const pid_t ended = waitpid(pid_, &status, WNOHANG);
  if (ended == pid_) {
    ending_ = WIFEXITED(status) ? "exit " + std::to_string(WEXITSTATUS(status))
                                : "signal " + std::to_string(WTERMSIG(status));
  } else if (ended < 0 && errno == ECHILD) {
    ending_ = kUnknownEnding;
  }
  return ending_.empty();
}

void Process::Signal(int number) {
  if (Running()) kill(pid_, number);
}

void Process::Kill() {
  Signal(SIGKILL);
  for (siginfo_t info{}; Running();) waitid(P_PID, pid_, &info, WEXITED | WNOWAIT);
}

std::string Process::Output() const {
  const auto [start, size] = KeptPart(output_);
  std::string bytes(size, '\0');
  bytes.resize(std::max<ssize_t>(pread(output_, bytes.data(), bytes.size(), start), 0));
  return bytes;
}

}  // namespace bulkhead::embed
