#include "daemons/applier/mending/quarantine.h"

#include <utility>

#include "daemons/applier/mending/rules.h"
#include "shared/api/divergence_errors.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"

namespace bulkhead::applier {

Quarantine::Quarantine(Host& host, const Config& config, const DatabaseOptions& options,
                       uint64_t session, std::string damage)
    : host_(host),
      session_(session),
      damage_(std::move(damage)),
      directory_(host, options, config.store_dir),
      check_(host, raft_, directory_, session, damage_) {
  log::Error("the store is damaged, so this member serves no client", {{"error", damage_}});
  mending::in_progress.Set(1);
}

void Quarantine::OnAttach(const ipc::Peer& peer, ipc::Port& port) {
  if (peer.component == ipc::Component::kRaft) {
    raft_.port = &port;
    port.Send(ipc::Diverged{1});
    port.Send(ipc::StoreState{.withheld = 1}, {damage_});
  } else {
    front_ends_[peer.session] = &port;
    port.Send(ipc::StoreStatus{
        .epoch = session_, .auth = ipc::StoreStatus::Auth::kUnknown, .diverged = 1});
  }
}

void Quarantine::OnDetach(const ipc::Peer& peer) {
  if (peer.component == ipc::Component::kRaft) raft_ = {};
  front_ends_.erase(peer.session);
}

void Quarantine::OnMessage(const ipc::Peer& peer, const ipc::Message& message) {
  if (message.type == ipc::Type::kRole) {
    raft_.role = message.As<ipc::Role>();
  } else if (message.type == ipc::Type::kNote) {
    if (notepb::Note note; ParseMessage(message.payload, note)) check_.OnNote(note);
  } else if (message.type == ipc::Type::kLocalQuery) {
    front_ends_.at(peer.session)
        ->Send(ipc::Result{.request = message.As<ipc::LocalQuery>().request,
                           .kind = ipc::Result::kError,
                           .code = static_cast<uint32_t>(errors::kDiverged.code)},
               {errors::kDiverged.text});
  }
}

void Quarantine::OnTurnEnd() {
  if (raft_.role.member_id == 0) return;
  if (const std::string objection = mending::ObjectionOf(raft_.role); !objection.empty()) {
    // The operator may put the files right, so the next start tries them again.
    if (directory_.ReadMendState().stage != MendState::Stage::kNone)
      directory_.WriteMendState({}).IgnoreError();
    host_.Fail(mending::GiveUp(damage_, objection));
  }
  host_.WakeAt(check_.Tick(host_.Now()));
}

}  // namespace bulkhead::applier
