#include "tests/e2e/harness/cluster.h"

#include <gtest/gtest.h>

#include <set>

namespace bulkhead::e2e {

Cluster::Cluster(size_t size, const Words& flags, Launch launch) {
  std::vector<const embed::Member*> all(size);
  for (size_t i = 0; i < size; ++i) all[i] = &members_.emplace_back("m" + std::to_string(i));
  for (Member& member : members_) {
    member.AddFlags({embed::InitialClusterFlag(all)});
    member.AddFlags(flags);
  }
  if (launch == kStarted) Start();
}

void Cluster::Start() {
  for (Member& member : members_) {
    if (!member.Running()) member.Start();
  }
  for (Member& member : members_) member.WaitUntilReady();
  Leader();
}

Member& Cluster::Leader() {
  Member* leader = nullptr;
  WaitFor("the members to agree on a leader", [&] {
    leader = nullptr;
    std::set<std::pair<uint64_t, uint64_t>> views;
    for (Member& member : members_) {
      if (!member.Running()) continue;
      const auto status = member.client().Status();
      if (!status.ok()) return false;
      views.emplace(status->leader(), status->raftterm());
      if (status->leader() == status->header().member_id()) leader = &member;
    }
    return leader != nullptr && views.size() == 1;
  });
  return *leader;
}

Member& Cluster::Follower() {
  const Member& leader = Leader();
  for (Member& member : members_) {
    if (&member != &leader && member.Running()) return member;
  }
  throw std::logic_error("no follower is running");
}

uint64_t Cluster::Term() { return Leader().client().Status().value().raftterm(); }

void Cluster::ExpectSameData() {
  const int64_t revision = Leader().client().Revision();
  std::set<uint32_t> hashes;
  for (Member& member : members_) {
    if (!member.Running()) continue;
    EXPECT_GE(member.client().Revision(), revision) << member.name();
    // A hash reads the whole store, at low priority.
    Client patient(member.client_port().Address(), {.timeout = 15 * kPatience});
    hashes.insert(patient.HashKv(revision).value().hash());
  }
  EXPECT_EQ(hashes.size(), 1) << "the members differ at revision " << revision;
}

}  // namespace bulkhead::e2e
