#pragma once

#include <functional>

#include "daemons/frontend/backend/links.h"
#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/backend/requests.h"
#include "daemons/frontend/caller/callers.h"
#include "daemons/frontend/request/call_context.h"
#include "daemons/frontend/request/methods.h"
#include "daemons/frontend/services/health_service.h"
#include "daemons/frontend/services/key_cleaner.h"
#include "daemons/frontend/services/load_survey.h"
#include "daemons/frontend/watch/watch_hub.h"
#include "shared/ipc/port.h"

namespace bulkhead::frontend {

// A front end without its sockets, as the unit tests and the simulator run it. It builds the parts,
// and gives each message from Raft or the applier to the parts that need it. No part can reach
// Core: each gets what it uses through its constructor.
class Core : public ipc::Endpoint {
 public:
  // `on_role`, if set, is called after each Role from Raft.
  Core(EventLoop& loop, const Config& config, uint64_t session, auth::TokenScheme tokens,
       std::function<void()> on_role = nullptr);

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override;
  void OnDetach(const ipc::Peer& peer) override;
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override;
  void OnTurnEnd() override { requests.OnTurnEnd(); }

  // Each part uses only those above it.
  Links links;
  MemberState member;
  RequestTable requests;
  Callers callers;
  Reports reports;
  const CallContext context;
  WatchHub hub;
  Pool waiters;  // Lock and Campaign calls that wait their turn.
  KeyCleaner key_cleaner;
  Methods methods;  // Has only the Health service at first. See services.h.
  HealthService health;
  LoadSurveys load_surveys;

 private:
  void OnRole(const ipc::Role& role);
  void OnStoreStatus(const ipc::StoreStatus& status);
  void NoteRevision(int64_t revision);

  const std::function<void()> on_role_;
  // The highest that any applier has shown us. A restarted applier must reach it before it answers
  // us, or clients would see time go backwards.
  int64_t revision_seen_ = 0;
};

}  // namespace bulkhead::frontend
