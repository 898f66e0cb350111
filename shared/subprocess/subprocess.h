#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// Starting another program, safely in a process that has threads. It uses only the C and C++
// libraries, so errors are reported through errno.
namespace bulkhead::subprocess {

// The exit status of a child that could not run its program.
inline constexpr int kExitCannotRun = 127;

// Our environment as NAME=VALUE entries, without those that begin with one of `dropped_prefixes`.
std::vector<std::string> Environment(const std::vector<std::string_view>& dropped_prefixes = {});

// The path of the program `name` in the directory of our own executable.
std::string SiblingPath(std::string_view name);

// What to execute.
struct Invocation {
  // The command line. `words[0]` is the program, which is looked up in PATH unless it has a slash.
  std::vector<std::string> words;
  std::vector<std::string> environment = Environment();
  // Open files to execute instead of `words[0]`. The first that can be executed is used.
  std::vector<int> executables;
  // Whether /bin/sh runs a file that has no "#!" line, as with execvp.
  bool falls_back_to_shell = false;
};

// An Invocation in the form that exec takes, so that running it allocates nothing.
class PreparedExec {
 public:
  explicit PreparedExec(Invocation invocation);
  PreparedExec(const PreparedExec&) = delete;
  PreparedExec& operator=(const PreparedExec&) = delete;

  // Replaces this process. Returns only if it cannot, with errno set. Safe in a signal handler.
  void Run() const;

  // For a caller that moves these descriptors.
  std::vector<int>& executables() { return invocation_.executables; }

 private:
  Invocation invocation_;
  std::vector<std::string> paths_;  // Where the program may be, in the order of PATH.
  std::vector<char*> argv_;
  std::vector<char*> envp_;
};

// How to set up a child. It does these things in the order in which they are listed.
struct Options {
  // Called in the parent with the child's id. The child does nothing until this returns, so
  // whatever is set on it here is inherited by all of its threads.
  std::function<void(pid_t)> while_held;
  // Called in the child, where only async-signal-safe functions may be used.
  std::function<void()> in_child;
  // Whether the child gets SIGKILL when the calling *thread* ends (PR_SET_PDEATHSIG).
  bool dies_with_thread = false;
  // Signals for the child to ignore, besides those that we ignore.
  std::vector<int> ignored_signals;
  // Whether the child starts with no signal blocked, rather than with the calling thread's mask.
  bool unblocks_signals = false;
  // For each descriptor number in the child, the descriptor of ours to put there. The numbers may
  // overlap in any way. A standard stream that is not listed is shared with us.
  std::map<int, int> files;
  // Whether the child also keeps our other descriptors, except those that are close-on-exec.
  bool keeps_other_files = false;
  // The child's working directory. Empty for ours.
  std::string directory;
  // Whether Start waits for the exec, and fails if that does. An exec can block on a stalled disk.
  // Without this, a child that cannot run its program exits with kExitCannotRun.
  bool waits_for_exec = false;
};

// Returns the id of a child, which the caller must reap. On failure it returns -1 with errno set,
// and leaves no child.
pid_t Start(Invocation invocation, const Options& options);

}  // namespace bulkhead::subprocess
