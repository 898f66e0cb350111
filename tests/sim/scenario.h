#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/sim/cluster.h"
#include "tests/sim/raft_process.h"

// The fixture for tests of whole members in particular situations. Its times are simulated.
namespace bulkhead::sim {

using namespace std::chrono_literals;
using Change = logpb::MembershipChange;

class RaftScenarioTest : public testing::Test {
 protected:
  RaftScenarioTest() {
    config_.snapshot_count = 20;
    config_.snapshot_catchup_entries = 10;
  }

  void TearDown() override { EXPECT_EQ(checker().violation(), ""); }

  Cluster& cluster() { return *cluster_; }
  Checker& checker() { return cluster_->checker(); }
  Machine& leader() { return *cluster_->Leader(); }

  Machine& Follower(size_t number = 0) {
    for (Machine& machine : cluster().machines()) {
      if (&machine != cluster().Leader() && number-- == 0) return machine;
    }
    std::abort();
  }

  // Sooner than any election timeout.
  void Found(size_t members) {
    cluster_.emplace(1, members, config_);
    for (Machine& machine : cluster().machines()) machine.Start();
    ASSERT_TRUE(Await([&] { return cluster().Leader() != nullptr; }, 300ms));
    cluster().RunFor(200ms);
    ASSERT_TRUE(Write(leader()));
  }

  bool Await(const std::function<bool()>& done, Duration limit = 30s) {
    return cluster().RunUntil(done, limit);
  }
  bool Applied(uint64_t request, Duration limit = 500ms) {
    return Await([&] { return checker().WasApplied(request); }, limit);
  }
  bool Write(Machine& machine, Duration limit = 500ms) { return Applied(machine.Propose(), limit); }
  void WriteMany(int count) {
    for (int i = 0; i < count; ++i) ASSERT_TRUE(Write(leader()));
    cluster().RunFor(1300ms);  // An applier flushes once a second at most.
  }
  bool CaughtUp(const Machine& machine) {
    return Await([&] { return machine.applied() == checker().last_applied(); });
  }
  std::optional<absl::Status> AnswerTo(const Machine& machine, uint64_t request) {
    Await([&] { return machine.ResultOf(request).has_value(); });
    return machine.ResultOf(request);
  }
  std::string FailureOf(Machine& machine) {
    machine.Start();
    Await([&] { return machine.raft() == nullptr; }, 90s);
    return std::string(machine.failure.message());
  }

  Machine& Other(const Machine& first, const Machine& second) {
    for (Machine& machine : cluster().machines()) {
      if (&machine != &first && &machine != &second) return machine;
    }
    std::abort();
  }

  uint64_t Move(Machine& asked, Id target) {
    ipcpb::Admin admin;
    admin.set_move_leader_to(target);
    return asked.Administer(admin);
  }

  Machine& Add(bool is_learner) {
    Machine& machine = cluster().AddMachine();
    cluster().RunFor(6s);  // Links count as connected after 5 s.
    EXPECT_TRUE(Applied(leader().Administer(cluster().Change(Change::ADD, machine, is_learner))));
    cluster().ListMembersFor(machine);
    return machine;
  }

  Config config_;
  std::optional<Cluster> cluster_;
};

}  // namespace bulkhead::sim
