#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bulkhead/member.h"
#include "tests/e2e/harness/client.h"
#include "tests/e2e/harness/port.h"
#include "tests/e2e/harness/process.h"
#include "tests/support/support.h"

namespace bulkhead::e2e {

// The server under test: the one built with the tests, or $BULKHEAD_BIN.
std::string ServerProgram();

// The installed library's member, with what our tests need besides. If the test has failed by the
// time it is destroyed, it shows its logs.
class Member : public embed::Member {
 public:
  explicit Member(std::string name);
  ~Member() override;

  std::string WalDir() const { return DataDir() + "/member/wal"; }

  void Start() override { StartAs({.words = words()}); }
  void StartAs(const Command& command);

  // Of the latest run.
  Process& process() { return static_cast<Process&>(*process_); }
  Client& client() { return *client_; }
  // The value of `field` in each line that has this message. Throws if any line is not JSON.
  std::vector<std::string> Logged(const std::string& message, const std::string& field) const;

  // Waits for a daemon such as "bulkhead-wal", kills it, and waits for its successor to start.
  void KillDaemon(const std::string& daemon);
  std::vector<pid_t> DaemonPids(const std::string& daemon);

 private:
  std::string earlier_logs_;
  std::unique_ptr<Client> client_;
};

}  // namespace bulkhead::e2e
