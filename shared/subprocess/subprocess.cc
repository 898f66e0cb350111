#include "shared/subprocess/subprocess.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <tuple>
#include <utility>

namespace bulkhead::subprocess {
namespace {

constexpr int kFirstOtherFd = STDERR_FILENO + 1;

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// execvp would search too, but always falls back to the shell.
std::vector<std::string> SearchPaths(const std::string& program) {
  if (program.empty() || program.find('/') != std::string::npos) return {program};
  const char* const variable = std::getenv("PATH");
  const std::string list = variable == nullptr ? "/bin:/usr/bin" : variable;
  std::vector<std::string> paths;
  for (size_t start = 0, end = 0; start <= list.size(); start = end + 1) {
    end = std::min(list.find(':', start), list.size());
    paths.push_back(end == start ? "." : list.substr(start, end - start));
    paths.back().append("/").append(program);
  }
  return paths;
}

bool IsMissing(int error) {
  return error == ENOENT || error == ENOTDIR || error == ESTALE || error == ENODEV ||
         error == ETIMEDOUT;
}

// A close-on-exec pipe. Closing it leaves errno as it is.
struct Pipe {
  Pipe() = default;
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (int& end : ends) Close(end);
  }

  bool Open() { return pipe2(ends.data(), O_CLOEXEC) == 0; }
  int& write_end() { return ends[1]; }
  // Gives up this process's write end, and waits for a number from the other process. Returns 0 if
  // that closes its end instead.
  int Await() {
    Close(write_end());
    int number = 0;
    return TEMP_FAILURE_RETRY(read(ends[0], &number, sizeof number)) == sizeof number ? number : 0;
  }
  static void Close(int& end) {
    const int error = errno;
    if (end >= 0) close(std::exchange(end, -1));
    errno = error;
  }

  std::array<int, 2> ends = {-1, -1};
};

// One start of a child. The constructor allocates all that the child needs, because another thread
// may hold any lock at the moment of the fork.
class Launch {
 public:
  Launch(Invocation invocation, const Options& options)
      : options_(options), exec_(std::move(invocation)), files_(options.files) {}

  pid_t Start() {
    if (options_.while_held && !hold_.Open()) return -1;
    if (options_.waits_for_exec && !exec_error_.Open()) return -1;
    const pid_t pid = Fork();
    if (pid < 0) return -1;
    if (pid == 0) RunChild();
    if (options_.while_held) options_.while_held(pid);
    Pipe::Close(hold_.write_end());
    const int error = options_.waits_for_exec ? exec_error_.Await() : 0;
    if (error == 0) return pid;
    TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
    errno = error;
    return -1;
  }

 private:
  // The child begins with every signal blocked, so that none of our handlers runs in it.
  pid_t Fork() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask_);
    const pid_t pid = fork();
    if (pid != 0) pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
    return pid;
  }

  [[noreturn]] void RunChild() {
    if (options_.while_held) hold_.Await();
    // This comes first because a change of credentials would clear PR_SET_PDEATHSIG.
    if (options_.in_child) options_.in_child();
    if (TieToParent() && SetUpSignals() && SetUpFiles() &&
        (options_.directory.empty() || chdir(options_.directory.c_str()) == 0)) {
      exec_.Run();
    }
    const int error = errno;
    if (options_.waits_for_exec) std::ignore = write(exec_error_.write_end(), &error, sizeof error);
    _exit(kExitCannotRun);
  }

  // A parent that has died already would send no signal.
  bool TieToParent() const {
    return !options_.dies_with_thread ||
           (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent_);
  }

  bool SetUpSignals() {
    for (int number = 1; number < NSIG; ++number) {
      struct sigaction action {};
      if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN &&
          action.sa_handler != SIG_DFL) {
        (void)signal(number, SIG_DFL);
      }
    }
    for (const int number : options_.ignored_signals) (void)signal(number, SIG_IGN);
    if (options_.unblocks_signals) sigemptyset(&mask_);
    return sigprocmask(SIG_SETMASK, &mask_, nullptr) == 0;
  }

  bool SetUpFiles() {
    // A descriptor that is still needed may have a number that another is about to get. So each is
    // first copied above all of those numbers.
    const int first_free = std::max(kFirstOtherFd, files_.empty() ? 0 : files_.rbegin()->first + 1);
    int highest = first_free - 1;
    const auto move_up = [&](int& fd) {
      const int copy = fcntl(fd, F_DUPFD_CLOEXEC, first_free);
      if (copy >= 0) highest = std::max(highest, fd = copy);
      return copy >= 0;
    };
    if (options_.waits_for_exec && !move_up(exec_error_.write_end())) return false;
    for (int& fd : exec_.executables()) {
      if (fd >= 0 && !move_up(fd)) return false;
    }
    for (auto& [number, fd] : files_) {
      if (!move_up(fd)) return false;
    }
    if (!options_.keeps_other_files) {
      for (int fd = kFirstOtherFd; fd <= highest; ++fd) fcntl(fd, F_SETFD, FD_CLOEXEC);
      closefrom(highest + 1);
    }
    return std::ranges::all_of(files_,
                               [](const auto& file) { return dup2(file.second, file.first) >= 0; });
  }

  const Options& options_;
  PreparedExec exec_;
  std::map<int, int> files_;
  const pid_t parent_ = getpid();
  sigset_t mask_{};  // The calling thread's.
  Pipe hold_;        // The parent closes it to let the child go on.
  Pipe exec_error_;  // The child writes its errno here, or closes it by a successful exec.
};

}  // namespace

std::vector<std::string> Environment(const std::vector<std::string_view>& dropped_prefixes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (std::ranges::none_of(dropped_prefixes, [&](auto each) { return text.starts_with(each); }))
      entries.emplace_back(text);
  }
  return entries;
}

std::string SiblingPath(std::string_view name) {
  std::error_code ignored;
  // Without /proc the path is absolute all the same, so that PATH is not searched.
  return "/" / std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / name;
}

PreparedExec::PreparedExec(Invocation invocation)
    : invocation_(std::move(invocation)),
      argv_(NullTerminated(invocation_.words)),
      envp_(NullTerminated(invocation_.environment)) {
  if (invocation_.executables.empty() && !invocation_.words.empty())
    paths_ = SearchPaths(invocation_.words.front());
}

void PreparedExec::Run() const {
  errno = ENOENT;
  for (const int fd : invocation_.executables) {
    if (fd >= 0) fexecve(fd, argv_.data(), envp_.data());
  }
  bool denied = false;
  for (const std::string& path : paths_) {
    (invocation_.falls_back_to_shell ? execvpe : execve)(path.c_str(), argv_.data(), envp_.data());
    if (errno != EACCES && !IsMissing(errno)) return;
    denied |= errno == EACCES;
  }
  if (denied) errno = EACCES;
}

pid_t Start(Invocation invocation, const Options& options) {
  return Launch(std::move(invocation), options).Start();
}

}  // namespace bulkhead::subprocess
