#include "bulkhead/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "shared/subprocess/subprocess.h"

namespace bulkhead::embed {
namespace {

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

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is released.
Process::Process(std::vector<std::string> words, const Options& options) : output_(MemoryFile({})) {
  fcntl(output_, F_SETFL, O_APPEND);
  const int input = MemoryFile(options.input);
  const std::function<pid_t()> start = [&] {
    const pid_t pid = subprocess::Start(
        {.words = words,
         .environment = subprocess::Environment({"ETCD"}),
         .falls_back_to_shell = true},
        {.in_child = options.prepare,
         .dies_with_thread = true,
         .unblocks_signals = true,
         .files = {{STDIN_FILENO, input}, {STDOUT_FILENO, output_}, {STDERR_FILENO, output_}},
         .directory = options.directory});
    return pid < 0 ? -errno : pid;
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

// Runs on a thread that lives as long as this object, because the kernel kills the child when the
// thread that forked it ends. It also frees the output that is too old to keep.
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
