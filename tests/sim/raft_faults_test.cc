// Random work and random faults on whole members. The checker watches safety throughout, and once
// the faults end every member must make progress again.

#include <gtest/gtest.h>

#include "tests/sim/cluster.h"
#include "tests/sim/raft_process.h"
#include "tests/support/support.h"

namespace bulkhead::sim {
namespace {

using namespace std::chrono_literals;
using Change = logpb::MembershipChange;

constexpr Duration kFaultyTime = 20s;
constexpr Duration kRecoveryTime = 60s;
constexpr size_t kMachinesMax = 8;

Config ConfigFor(uint64_t seed) {
  std::mt19937_64 random(seed);
  Config config;
  config.snapshot_count = 1 + random() % 40;
  config.snapshot_catchup_entries = random() % 2 == 0 ? random() % 10 : 200;
  config.pre_vote = random() % 8 != 0;
  config.strict_reconfig_check = false;
  config.max_learners = 2;
  return config;
}

class FaultRun {
 public:
  explicit FaultRun(uint64_t seed)
      : cluster_(seed, 1 + seed % 5, ConfigFor(seed)),
        simulator_(cluster_.simulator()),
        fault_rate_(Pick({0.005, 0.02, 0.06})),
        change_rate_(Pick({0.0, 0.01, 0.05})) {}

  Cluster& cluster() { return cluster_; }

  void RunWithFaults() {
    cluster_.weather = {.latency = Pick<Duration>({200us, 2ms, 30ms}),
                        .loss = Pick({0.0, 0.01, 0.1}),
                        .duplication = Pick({0.0, 0.1}),
                        .straggling = Pick({0.0, 0.02, 0.2}),
                        .reset = Pick({0.0, 0.002}),
                        .notice_partition = Pick({0.0, 0.1})};
    for (Machine& machine : cluster_.machines()) {
      machine.disk.sync_time = Pick<Duration>({200us, 2ms, 50ms});
      Revive(machine);
    }
    const TimePoint end = simulator_.now() + kFaultyTime;
    while (simulator_.now() < end && cluster_.checker().violation().empty()) {
      cluster_.RunFor(simulator_.UpTo(simulator_.UpTo(80ms)));
      Work();
      if (simulator_.Chance(change_rate_)) ChangeMembership();
      if (simulator_.Chance(fault_rate_)) Break();
      if (simulator_.Chance(0.03)) Mend(AnyMachine());
    }
  }

  // Returns whether a write and a read got through at every member, and all others have stopped.
  bool Recover() {
    cluster_.weather = {};
    const TimePoint end = simulator_.now() + kRecoveryTime;
    while (simulator_.now() < end && cluster_.checker().violation().empty()) {
      for (Machine& machine : cluster_.machines()) {
        if (!machine.retired || IsMember(machine)) Mend(machine);
      }
      if (AllMembersServe()) return true;
    }
    return false;
  }

 private:
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[simulator_.Below(choices.size())];
  }

  Machine& AnyMachine() { return cluster_[simulator_.Below(cluster_.machines().size())]; }

  Machine& Victim() {
    Machine* leader = cluster_.Leader();
    return leader != nullptr && simulator_.Chance(0.5) ? *leader : AnyMachine();
  }

  raft::Roster Roster() { return raft::Roster(cluster_.checker().membership()); }
  bool WasRemoved(const Machine& machine) { return Roster().WasRemoved(cluster_.IdOf(machine)); }
  bool IsMember(const Machine& machine) {
    return machine.config.join_existing ? Roster().Find(cluster_.IdOf(machine)) != nullptr
                                        : !WasRemoved(machine);
  }

  void Work() {
    for (uint64_t count = simulator_.Below(4); count > 0; --count) {
      Machine& machine = AnyMachine();
      const uint64_t kind = simulator_.Below(10);
      if (kind < 5) machine.Propose();
      if (kind == 5) machine.ProposeAsApplier();
      if (kind == 6) machine.CallLeader();
      if (kind > 6) machine.Read();
    }
  }

  void ChangeMembership() {
    const auto kind =
        Pick({Change::ADD, Change::ADD, Change::REMOVE, Change::UPDATE, Change::PROMOTE});
    const bool fresh = kind == Change::ADD && cluster_.machines().size() < kMachinesMax;
    const Machine& subject = fresh ? cluster_.AddMachine() : Victim();
    Victim().Administer(cluster_.Change(kind, subject, simulator_.Chance(0.5)));
  }

  void Break() {
    Machine& machine = Victim();
    const ipc::Component daemon = kDaemons[simulator_.Below(kDaemons.size())];
    ipcpb::Admin move;
    switch (simulator_.Below(10)) {
      case 0:
        return machine.Kill();
      case 1:
        return machine.Kill(daemon);
      case 2:
        machine.Kill(daemon);
        return Revive(machine);
      case 3:
        return machine.Pause(daemon, true);
      case 4:
        machine.disk.hung = true;
        return;
      case 5:
        machine.side = 1;
        return;
      case 6:
        for (Machine& each : cluster_.machines()) each.side = static_cast<int>(simulator_.Below(2));
        return;
      case 7:
        move.set_move_leader_to(cluster_.IdOf(AnyMachine()));
        machine.Administer(move);
        return;
      case 8:
        for (Machine& each : cluster_.machines()) each.Kill();
        [[fallthrough]];
      default:
        for (Machine& each : cluster_.machines()) Mend(each);
    }
  }

  void Mend(Machine& machine) {
    machine.side = 0;
    machine.disk.hung = false;
    for (const ipc::Component daemon : kDaemons) machine.Pause(daemon, false);
    Revive(machine);
  }

  void Revive(Machine& machine) {
    const bool never_ran = machine.disk.synced.identity.empty();
    // Without data, a member may be turned away: the list that it was given may be out of date.
    const bool may_fail = never_ran && (machine.config.join_existing || WasRemoved(machine));
    cluster_.checker().Expect(machine.failure.ok() || may_fail,
                              std::string(machine.failure.message()).c_str());
    if (never_ran && !IsMember(machine)) return machine.Kill();
    if (machine.config.join_existing) cluster_.ListMembersFor(machine);
    machine.Start();
  }

  bool AllMembersServe() {
    std::vector<std::pair<uint64_t, uint64_t>> requests;
    for (Machine& machine : cluster_.machines()) {
      if (IsMember(machine)) requests.emplace_back(machine.Propose(), machine.Read());
    }
    cluster_.RunFor(1s);
    const Checker& checker = cluster_.checker();
    for (const auto& [write, read] : requests) {
      if (!checker.WasApplied(write) || !checker.WasServed(read)) return false;
    }
    for (Machine& machine : cluster_.machines()) {
      if (IsMember(machine) ? machine.applied() != checker.last_applied()
                            : IsOwedRetirement(machine)) {
        return false;
      }
    }
    return true;
  }

  // A removed member hears of it from any member that it knows of.
  bool IsOwedRetirement(const Machine& machine) {
    if (machine.raft() == nullptr || machine.raft()->peers().empty()) return false;
    const raft::Roster roster = Roster();
    const raft::PeerUrls& known = machine.raft()->peers();
    return std::any_of(known.begin(), known.end(),
                       [&](const auto& each) { return roster.Find(each.first) != nullptr; });
  }

  Cluster cluster_;
  Simulator& simulator_;
  const double fault_rate_;
  const double change_rate_;
};

TEST(RaftFaultsTest, StaysSafeAndRecovers) {
  uint64_t entries = 0;
  uint64_t elections = 0;
  uint64_t snapshots = 0;
  uint64_t removals = 0;
  const std::vector<uint64_t> seeds = test::Seeds(150);
  for (const uint64_t seed : seeds) {
    SCOPED_TRACE("BULKHEAD_SEED=" + std::to_string(seed));
    FaultRun run(seed);
    run.RunWithFaults();
    const bool recovered = run.Recover();
    const Checker& checker = run.cluster().checker();
    EXPECT_EQ(checker.violation(), "");
    EXPECT_TRUE(recovered);
    entries += checker.last_applied();
    elections += checker.elections();
    removals += checker.membership().removed_ids_size();
    for (const Machine& machine : run.cluster().machines())
      snapshots += machine.store.snapshots_installed;
  }
  std::cout << seeds.size() << " seeds: " << entries << " entries, " << elections << " elections, "
            << snapshots << " snapshots, " << removals << " removals\n";
  if (seeds.size() == 1) return;
  // The runs must have reached what they are meant to test.
  EXPECT_GT(entries, 100 * seeds.size());
  EXPECT_GT(elections, 2 * seeds.size());
  EXPECT_GT(snapshots, seeds.size() / 2);
  EXPECT_GT(removals, seeds.size() / 4);
}

}  // namespace
}  // namespace bulkhead::sim
