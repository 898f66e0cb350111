#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tests/e2e/harness/client.h"
#include "tests/e2e/harness/port.h"
#include "tests/e2e/harness/process.h"
#include "tests/support/support.h"

namespace bulkhead::e2e {

// The server under test: the one built with the tests, or $BULKHEAD_BIN.
std::string ServerProgram();

// One server with its ports and files, across any number of runs. If the test has failed by the
// time it is destroyed, it shows its logs.
class Member {
 public:
  explicit Member(std::string name);
  ~Member();

  const std::string& name() const { return name_; }
  // Scratch space, which holds the data directory.
  const std::string& home() const { return home_.path(); }
  std::string DataDir() const { return home() + "/data"; }
  std::string WalDir() const { return DataDir() + "/member/wal"; }
  const Port& client_port() const { return client_port_; }
  const Port& peer_port() const { return peer_port_; }

  // The command line that Start uses, to begin with that of a cluster of one. A later flag beats an
  // earlier one.
  Words& words() { return words_; }
  void AddFlags(const Words& flags) { words_.insert(words_.end(), flags.begin(), flags.end()); }

  void Start() { StartAs({.words = words_}); }
  void StartAs(const Command& command);
  // Throws if the server ends first.
  void WaitUntilReady();
  // Sends SIGTERM, and throws unless the server ends by it.
  void Stop();
  bool Running() { return process_ != nullptr && process_->Running(); }

  // Of the latest run.
  Process& process() { return *process_; }
  Client& client() { return *client_; }
  std::string Log() const { return process_->Output(); }
  // The value of `field` in each line that has this message. Throws if any line is not JSON.
  std::vector<std::string> Logged(const std::string& message, const std::string& field) const;

  // Waits for a daemon such as "bulkhead-wal", kills it, and waits for its successor to start.
  void KillDaemon(const std::string& daemon);
  std::vector<pid_t> DaemonPids(const std::string& daemon);

 private:
  const std::string name_;
  const test::TempDir home_;
  const Port client_port_;
  const Port peer_port_;
  Words words_;
  std::string earlier_logs_;
  std::unique_ptr<Process> process_;
  std::unique_ptr<Client> client_;
};

}  // namespace bulkhead::e2e
