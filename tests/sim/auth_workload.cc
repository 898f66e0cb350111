#include "tests/sim/auth_workload.h"

#include "proto/etcd/log_entry.pb.h"

namespace bulkhead::sim {
namespace {

using Entry = etcdserverpb::InternalRaftRequest;

// The next step towards `user` holding the role root.
Entry Promote(const AuthModel& auth, const std::string& user) {
  Entry entry;
  if (auth.Exists(user)) {
    entry.mutable_auth_user_grant_role()->set_user(user);
    entry.mutable_auth_user_grant_role()->set_role("root");
  } else {
    entry.mutable_auth_user_add()->set_name(user);
    entry.mutable_auth_user_add()->mutable_options()->set_no_password(true);
  }
  return entry;
}

Entry NextChange(const AuthModel& auth, Simulator& simulator) {
  if (!auth.IsRoot("root")) return Promote(auth, "root");
  Entry entry;
  if (!auth.enabled()) {
    entry.mutable_auth_enable();
  } else if (simulator.Chance(0.3)) {
    entry.mutable_auth_disable();
  } else if (!auth.IsRoot(kGuest)) {
    return Promote(auth, kGuest);
  } else if (simulator.Chance(0.5)) {
    entry.mutable_auth_user_delete()->set_name(kGuest);
  } else {
    entry.mutable_auth_user_revoke_role()->set_name(kGuest);
    entry.mutable_auth_user_revoke_role()->set_role("root");
  }
  return entry;
}

}  // namespace

void StirAuth(Cluster& cluster) {
  Simulator& simulator = cluster.simulator();
  const AuthModel& auth = cluster.checker().auth();
  const auto any = [&]() -> Machine& {
    return cluster[simulator.Below(cluster.machines().size())];
  };
  if (!auth.IsRoot("root") || simulator.Chance(0.25)) any().Write(NextChange(auth, simulator));
  for (Machine& machine : cluster.machines()) {
    if (simulator.Chance(0.4)) machine.SendStranger();
  }
  if (!simulator.Chance(0.02)) return;
  // Whatever these had not flushed or synced, the member must not go back on it.
  simulator.Count("daemons killed together");
  Machine& victim = any();
  if (victim.raft() == nullptr) return;
  std::vector<ipc::Component> killed = {ipc::Component::kRaft, ipc::Component::kApply};
  if (simulator.Chance(0.5)) killed.push_back(ipc::Component::kApi);
  for (const ipc::Component daemon : killed) victim.Kill(daemon);
  for (const ipc::Component daemon : killed) victim.Start(daemon);
  victim.SendStranger();
}

}  // namespace bulkhead::sim
