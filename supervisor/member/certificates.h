#pragma once

#include <absl/status/status.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shared/tls/server_context.h"
#include "shared/tls/watcher.h"
#include "supervisor/member/daemons.h"
#include "supervisor/member/reexec_state.h"
#include "supervisor/process/observer.h"

namespace bulkhead::supervisor {

// The only reader of the member's TLS files. It sends their last good contents to Raft and the
// front ends, which therefore never wait for a disk, and can restart while the files are bad.
class Certificates final : public Observer {
 public:
  Certificates(EventLoop& loop, Daemons& daemons) : loop_(loop), daemons_(daemons) {}

  // Makes any self-signed certificates, reads the files, and begins to watch them.
  absl::Status Open(const Settings& settings);
  // For the supervisor's exec. Call Restore before Open.
  void Save(ReexecFiles& reexec) const;
  void Restore(const ReexecState& state);

  void OnConfiguring(const Child& child) override;
  void OnReport(const Child& child, const control::Message& message) override;
  void OnExit(const Child& child, pid_t pid, bool planned) override;

 private:
  // The files of the client side or of the peer side.
  struct FileSet {
    ipc::Component user;
    std::optional<tls::Watcher> watcher;
    std::optional<tls::Material> inherited;
    uint64_t ticket = 0;                // Identifies the current contents in orders and reports.
    std::vector<std::string> unlogged;  // Replaced files that some daemon does not use yet.
  };

  absl::Status Open(const Settings& settings, tls::Side side, FileSet& set);
  void OnReplaced(FileSet& set, const std::vector<std::string>& replaced);
  void Send(const Child& child);
  void LogIfInUse(FileSet& set);

  EventLoop& loop_;
  Daemons& daemons_;
  FileSet client_{ipc::Component::kApi};
  FileSet peer_{ipc::Component::kRaft};
  // For each daemon that has been sent files, by its session: the ticket of the contents that it
  // last reported using.
  std::map<uint64_t, uint64_t> in_use_;
};

}  // namespace bulkhead::supervisor
