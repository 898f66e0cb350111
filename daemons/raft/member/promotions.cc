#include "daemons/raft/member/promotions.h"

#include <utility>

#include "proto/bulkhead/ipc.pb.h"

namespace bulkhead::raft {

void Promotions::Advance() {
  const Leader* const leader = context_.core.leader();
  if (leader == nullptr || !leader->CanChangeMembership()) return rounds_.clear();
  for (const auto& [id, progress] : leader->followers()) {
    const logpb::Member* const member = context_.log.membership().Find(id);
    if (member == nullptr || !member->is_learner() || !member->auto_promote()) continue;
    if (HasCaughtUp(id, progress) && leader->IsAlive(progress)) return Promote(id, *leader);
  }
}

bool Promotions::HasCaughtUp(MemberId id, const Progress& progress) {
  const Round next{context_.log.commit(), context_.now()};
  Round& round = rounds_.try_emplace(id, next).first->second;
  if (std::min(progress.match, progress.health.applied) < round.last) return false;
  return context_.now() - std::exchange(round, next).began < context_.config.election_timeout &&
         !progress.health.IsPoorLeader();
}

void Promotions::Promote(MemberId id, const Leader& leader) {
  ipcpb::Admin admin;
  ipcpb::Admin::ChangeMembership& change = *admin.mutable_change_membership();
  change.set_kind(logpb::MembershipChange::PROMOTE);
  change.mutable_member()->set_id(Raw(id));
  change.add_started_ids(Raw(context_.self()));
  for (const auto& [other, progress] : leader.followers()) {
    if (leader.IsAlive(progress)) change.add_started_ids(Raw(other));
  }
  proposals_.Propose({.member = context_.self()}, context_.core.term(), EntryKind::kMembership,
                     admin.SerializeAsString());
}

}  // namespace bulkhead::raft
