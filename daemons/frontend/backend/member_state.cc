#include "daemons/frontend/backend/member_state.h"

#include "proto/etcd/header.pb.h"

namespace bulkhead::frontend {

void MemberState::FillHeader(etcdserverpb::ResponseHeader& header) const {
  header.set_cluster_id(role_.cluster_id);
  header.set_member_id(role_.member_id);
  header.set_raft_term(role_.term);
}

bool MemberState::IsCutOff() const {
  return role_.leader == 0 && !upgrading_ &&
         loop_.now() - leader_lost_at_ >= config_.election_timeout;
}

void MemberState::SetLeader(uint64_t leader) {
  if (leader == 0 && role_.leader != 0) leader_lost_at_ = loop_.now();
  role_.leader = leader;
}

void MemberState::OnRole(const ipc::Role& role) {
  SetLeader(role.leader);
  role_ = role;
  raft_ready_ = true;
}

void MemberState::OnRaftDown() {
  raft_ready_ = false;
  SetLeader(0);
}

void MemberState::OnStoreStatus(const ipc::StoreStatus& status) {
  applier_ready_ = true;
  const uint64_t was_diverged = store_.diverged;
  store_ = status;
  if (status.auth == ipc::StoreStatus::Auth::kUnknown) {
    // The applier is still replaying the log, and has yet to learn what its predecessor knew.
    store_.diverged |= was_diverged;
  } else {
    auth_enabled_ = status.auth == ipc::StoreStatus::Auth::kOn;
  }
}

}  // namespace bulkhead::frontend
