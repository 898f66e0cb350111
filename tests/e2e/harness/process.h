#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shared/base/fd.h"

namespace bulkhead::e2e {

using Words = std::vector<std::string>;

struct Command {
  Words words;            // The program is looked up in PATH.
  std::string directory;  // Empty for ours.
  std::string input;
  // Runs it in a new network namespace that has only loopback.
  bool own_network = false;
  // Runs it in the namespace that this process got from `own_network`.
  pid_t network_of = 0;
};

// A child, which dies with this object or with the thread that started it, and is always reaped. It
// sees none of the ETCD* variables.
class Process {
 public:
  // How it ends, without having run the program, if the kernel refuses the namespace.
  static constexpr const char* kNoNamespace = "exit 125";

  explicit Process(const Command& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  bool Running();
  void Signal(int number);
  // "exit N" or "signal N".
  std::string Wait();
  // Kills it and its children, none of which gets to notice the others' death.
  void KillAll();

  // Standard output and error so far.
  std::string Output() const;
  // Its children, by the last part of their argv[0]. A dead one has an empty name.
  std::multimap<std::string, pid_t> Children() const;

 private:
  Fd output_;
  pid_t pid_ = 0;
  std::optional<std::string> ending_;
};

// Waits for a child of a Process that has itself ended.
void ReapOrphan(pid_t pid);

// Empty if it cannot be read.
std::string ReadFile(const std::string& path);

}  // namespace bulkhead::e2e
