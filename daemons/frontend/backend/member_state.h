#pragma once

#include <cstdint>

#include "shared/config/config.h"
#include "shared/ipc/messages.h"
#include "shared/loop/event_loop.h"

namespace etcdserverpb {
class ResponseHeader;
}

namespace bulkhead::frontend {

// What the member's other processes have told this front end. It outlasts their restarts.
class MemberState {
 public:
  MemberState(const EventLoop& loop, const Config& config) : loop_(loop), config_(config) {}

  // Whether the current Raft process has sent its Role, and the current applier its StoreStatus.
  bool raft_ready() const { return raft_ready_; }
  bool applier_ready() const { return applier_ready_; }
  // All zero until Raft has said who this member is.
  const ipc::Role& role() const { return role_; }
  const ipc::StoreStatus& store() const { return store_; }
  // Whether this member's data differs from the majority's, so that it may serve no client.
  bool diverged() const { return store_.diverged != 0; }
  // True until an applier that has caught up says otherwise. This is only a hint that saves work:
  // if auth is on after all, the applier refuses a request that names no caller.
  bool auth_enabled() const { return auth_enabled_; }
  // Whether the supervisor is replacing Raft or the applier. A missing leader is then expected
  // back, and fails no request.
  bool upgrading() const { return upgrading_; }
  // Whether this member has had no leader for longer than an election should take.
  bool IsCutOff() const;
  // Sets every field but the revision.
  void FillHeader(etcdserverpb::ResponseHeader& header) const;

  void OnRole(const ipc::Role& role);
  void OnStoreStatus(const ipc::StoreStatus& status);
  void OnRaftDown();
  void OnApplierDown() { applier_ready_ = false; }
  void set_upgrading(bool upgrading) { upgrading_ = upgrading; }

 private:
  void SetLeader(uint64_t leader);

  const EventLoop& loop_;
  const Config& config_;
  bool raft_ready_ = false;
  bool applier_ready_ = false;
  bool auth_enabled_ = true;
  bool upgrading_ = false;
  ipc::Role role_{};
  ipc::StoreStatus store_{};
  TimePoint leader_lost_at_ = loop_.now();
};

}  // namespace bulkhead::frontend
