#pragma once

#include <map>
#include <optional>
#include <string>

#include "daemons/applier/mending/majority_check.h"
#include "shared/config/config.h"
#include "shared/ipc/port.h"

namespace bulkhead::applier {

// Takes the applier's place while the store is damaged. It opens no file of the store, and has the
// front ends send clients elsewhere. Raft goes on voting and keeping the log.
class Quarantine final : public ipc::Endpoint {
 public:
  Quarantine(Host& host, const Config& config, const DatabaseOptions& options, uint64_t session,
             std::string damage);

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override;
  void OnDetach(const ipc::Peer& peer) override;
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override;
  void OnTurnEnd() override;

 private:
  Host& host_;
  const uint64_t session_;
  const std::string damage_;
  const StoreDirectory directory_;
  RaftLink raft_;
  std::map<uint64_t, ipc::Port*> front_ends_;  // By session.
  MajorityCheck check_;
};

}  // namespace bulkhead::applier
