#pragma once

#include <absl/status/status.h>

#include <optional>
#include <set>

#include "shared/tls/server_context.h"
#include "shared/tls/watcher.h"
#include "supervisor/daemons.h"
#include "supervisor/observer.h"

namespace bulkhead::supervisor {

class Bequest;
struct Inheritance;

// The only reader of the member's TLS files. It sends their last good contents to Raft and the
// front ends, which therefore never wait for a disk, and restart well while the files are bad.
class Certificates final : public Observer {
 public:
  Certificates(EventLoop& loop, Daemons& daemons) : loop_(loop), daemons_(daemons) {}

  // Makes any self-signed certificates, reads the files, and begins to watch them.
  absl::Status Open(const Settings& settings);
  // For the supervisor's exec. Adopt comes before Open.
  void Bequeath(Bequest& bequest) const;
  void Adopt(const Inheritance& state);

  void OnConfiguring(const Child& child) override;
  void OnReport(const Child& child, const control::Message& message) override;
  void OnExit(const Child& child, pid_t pid, bool planned) override;

 private:
  absl::Status Open(const Settings& settings, tls::Side side, std::optional<tls::Watcher>& watcher);
  void Send(const Child& child);

  EventLoop& loop_;
  Daemons& daemons_;
  std::optional<tls::Watcher> client_;
  std::optional<tls::Watcher> peer_;
  std::optional<tls::Material> inherited_client_;
  std::optional<tls::Material> inherited_peer_;
  std::set<uint64_t> supplied_;  // Sessions.
};

}  // namespace bulkhead::supervisor
