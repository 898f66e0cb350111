#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "bulkhead/process.h"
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

// A child that is always reaped, with its own children.
class Process : public embed::Process {
 public:
  // How it ends, without having run the program, if the kernel refuses the namespace.
  static constexpr const char* kNoNamespace = "exit 125";

  explicit Process(const Command& command);
  ~Process() override { KillAll(); }

  // "exit N" or "signal N".
  std::string Wait();
  // Kills it and its children, none of which gets to notice the others' death.
  void KillAll();

  // Its children, by the last part of their argv[0]. A dead one has an empty name.
  std::multimap<std::string, pid_t> Children() const;
};

// Waits for a child of a Process that has itself ended.
void ReapOrphan(pid_t pid);

// Empty if it cannot be read.
std::string ReadFile(const std::string& path);

}  // namespace bulkhead::e2e
