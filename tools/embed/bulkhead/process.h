#pragma once

#include <sys/types.h>

#include <functional>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace bulkhead::embed {

// A child process that cannot outlive this object or this program. It sees none of the ETCD*
// variables, and none of our descriptors.
class Process {
 public:
  // The ending of every child of a program that ignores SIGCHLD, or reaps them all itself.
  static constexpr const char* kUnknownEnding = "an unknown status";

  struct Options {
    std::string directory;  // Empty for ours.
    std::string input;
    // Runs in the child before the program, where it must not allocate.
    std::function<void()> prepare;
  };

  // The program, `words[0]`, is looked up in PATH. One that cannot be run ends with "exit 127".
  Process(std::vector<std::string> words, const Options& options);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  virtual ~Process();

  pid_t pid() const { return pid_; }
  bool Running();
  // "exit N" or "signal N", once it is not running.
  const std::string& ending() const { return ending_; }
  void Signal(int number);
  // Returns once it has gone.
  void Kill();

  // Its standard output and error so far. Of more than 64 MiB, the oldest part may be dropped.
  std::string Output() const;

 private:
  void KeepChild(const std::function<pid_t()>& start, std::promise<pid_t>& started);

  int output_ = -1;
  pid_t pid_ = 0;
  std::string ending_;
  std::promise<void> released_;
  std::thread keeper_;
};

}  // namespace bulkhead::embed
