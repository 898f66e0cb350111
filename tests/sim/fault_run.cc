#include "tests/sim/fault_run.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <exception>
#include <tuple>

#include "shared/base/log.h"
#include "tests/sim/auth_workload.h"
#include "tests/sim/cluster.h"
#include "tests/sim/raft_process.h"
#include "tests/sim/workload.h"

namespace bulkhead::sim {
namespace {

using namespace std::chrono_literals;
using Change = logpb::MembershipChange;
using DiskFault = test::ForgetfulDisk::Fault;
using ipc::Component;

constexpr Duration kRecoveryTime = 60s;
constexpr size_t kMachinesMax = 8;
// Most runs are short. Every so many seeds, one is long or has values that fill several chunks.
constexpr int kSteps = 120;
constexpr int kLongSteps = 2000;
constexpr uint64_t kLongEvery = 100;
constexpr uint64_t kLargeEvery = 25;
constexpr uint64_t kAuthEvery = 4;
// Too much for a link that passes only small messages.
constexpr size_t kPaddingBytes = 1500;

Config ConfigFor(uint64_t seed) {
  Simulator dice(~seed);
  Config config;
  config.election_timeout = dice.Pick<Duration>({500ms, 500ms, 1s});
  config.disk_stall_timeout = dice.Pick<Duration>({200ms, 1s});
  config.initial_election_tick_advance = dice.Chance(0.9);
  config.snapshot_count = 1 + dice.Below(20);
  config.snapshot_catchup_entries = dice.Chance(0.7) ? dice.Below(5) : 200;
  config.pre_vote = dice.Chance(0.85);
  config.strict_reconfig_check = false;
  config.max_learners = 2;
  config.client_tls.client_cert_auth = true;
  config.lease_checkpoint = dice.Chance(0.3);
  config.lease_checkpoint_interval = 1s;
  // No member diverges here, so an alarm or a refused start would be a false one.
  config.initial_corrupt_check = dice.Chance(0.3);
  config.corrupt_check_time = dice.Pick<Duration>({0ms, 700ms});
  config.compact_hash_check_time = 500ms;
  config.batch_delay_max = dice.Pick<Duration>({0ms, 2ms, 20ms});
  return config;
}

size_t FoundersFor(uint64_t seed) {
  constexpr std::array<size_t, 7> kFounders = {3, 1, 3, 2, 3, 5, 4};
  return kFounders[seed % kFounders.size()];
}

class FaultRun {
 public:
  explicit FaultRun(uint64_t seed)
      : cluster_(seed, FoundersFor(seed), ConfigFor(seed)),
        simulator_(cluster_.simulator()),
        workload_(cluster_, /*large_values=*/seed % kLargeEvery == 1),
        with_auth_(seed % kAuthEvery == 3),
        steps_(seed % kLongEvery == 0 ? kLongSteps : kSteps),
        pace_(simulator_.Pick<Duration>({60ms, 150ms, 300ms})),
        fault_rate_(simulator_.Pick({0.04, 0.1, 0.2})),
        change_rate_(simulator_.Pick({0.0, 0.03, 0.1})),
        burst_rate_(simulator_.Pick({0.0, 0.0, 0.05})),
        emptying_rate_(simulator_.Pick({0.0, 0.0, 0.03})) {}

  Cluster& cluster() { return cluster_; }

  void RunWithFaults() {
    cluster_.weather = {.latency = simulator_.Pick<Duration>({200us, 2ms, 30ms}),
                        .loss = simulator_.Pick({0.0, 0.01, 0.1}),
                        .duplication = simulator_.Pick({0.0, 0.1}),
                        .straggling = simulator_.Pick({0.0, 0.02, 0.2}),
                        .reset = simulator_.Pick({0.0, 0.003}),
                        .notice_partition = simulator_.Pick({0.0, 0.2})};
    for (Machine& machine : cluster_.machines()) Revive(Equip(machine));
    for (int step = 0; step < steps_ && sound(); ++step) {
      cluster_.RunFor(simulator_.UpTo(simulator_.UpTo(pace_)));
      for (uint64_t count = simulator_.Pick({0, 1, 1, 3}); count > 0; --count) {
        workload_.Issue(AnyRunning());
      }
      if (with_auth_) StirAuth(cluster_);
      if (simulator_.Chance(burst_rate_)) Burst();
      if (simulator_.Chance(change_rate_)) ChangeMembership();
      if (simulator_.Chance(emptying_rate_)) Empty(Victim());
      if (!simulator_.Chance(fault_rate_)) continue;
      // So that the fault often finds the work just issued half done.
      cluster_.RunFor(simulator_.UpTo(simulator_.UpTo(3 * cluster_.weather.latency + 2ms)));
      Break(Victim());
    }
  }

  // Every member must come to serve again, and all others must stop.
  void Recover() {
    std::string amiss;
    cluster_.weather = {};
    const TimePoint end = simulator_.now() + kRecoveryTime;
    for (Duration patience = 100ms; simulator_.now() < end && sound(); patience += 200ms) {
      for (Machine& machine : cluster_.machines()) {
        machine.disk.lateness = 0;
        machine.disk.files->Heal();
        if (!machine.retired || IsMember(machine)) Mend(machine);
      }
      amiss = AwaitsRemoval() ? RemoveEmptied(patience) : TryEveryMember(patience);
      if (amiss.empty()) return;
    }
    cluster_.checker().Expect(false, ("all recover once the faults end, but " + amiss).c_str());
  }

  // After Recover. One member's store is damaged, and it must rebuild that amid other faults.
  void RunWithDamagedStore() {
    if (!sound() || membership().voters().size() < 3 || !IsMembershipSettled()) return;
    Machine& victim = Victim();
    if (!IsMember(victim) || !simulator_.Chance(0.3)) return;
    victim.DamageStore();
    for (int step = 0; step < kSteps / 2 && sound(); ++step) {
      cluster_.RunFor(simulator_.UpTo(pace_));
      workload_.Issue(AnyRunning());
      if (simulator_.Chance(fault_rate_)) Break(simulator_.Chance(0.5) ? victim : Victim());
    }
    Recover();
    cluster_.checker().Expect(victim.store.env.holds_set_aside, "a damaged store is set aside");
  }

  // After Recover. Some links pass only small messages from now on, but none within one quorum.
  // A quorum of voters must come to serve large writes all the same.
  void RunWithNarrowLinks() {
    if (!sound() || membership().voters().size() < 3 || !IsMembershipSettled()) return;
    if (!simulator_.Chance(0.25)) return;
    std::vector<Machine*> voters;
    for (Machine& machine : cluster_.machines()) {
      if (!membership().IsVoter(MemberId{cluster_.IdOf(machine)})) continue;
      voters.insert(voters.begin() + static_cast<int>(simulator_.Below(voters.size() + 1)),
                    &machine);
      machine.disk.sync_time = 1ms;
      // A magnified backlog is a fault of its own, for which the applier drops results.
      machine.rings.magnification = 1;
    }
    const auto leader = std::find(voters.begin(), voters.end(), cluster_.Leader());
    if (leader != voters.end() && simulator_.Chance(0.7)) std::iter_swap(leader, voters.end() - 1);
    for (size_t i = membership().quorum(); i < voters.size(); ++i) Narrow(*voters[i]);

    const TimePoint end = simulator_.now() + kRecoveryTime;
    while (simulator_.now() < end && sound()) {
      std::map<Id, uint64_t> writes;
      for (Machine* voter : voters) writes[cluster_.IdOf(*voter)] = voter->Propose(kPaddingBytes);
      const auto served = [&](MemberId id) {
        return cluster_.checker().WasServed(writes.at(Raw(id)));
      };
      if (cluster_.RunUntil([&] { return membership().HasQuorum(served); }, 1s)) {
        return simulator_.Count("progress while links passed only small messages");
      }
    }
    cluster_.checker().Expect(false, "a quorum with good links serves, whatever the other links");
  }

 private:
  bool sound() { return cluster_.checker().violation().empty(); }
  const raft::Membership& membership() { return cluster_.checker().membership(); }
  bool WasRemoved(const Machine& machine) {
    return membership().WasRemoved(MemberId{cluster_.IdOf(machine)});
  }
  bool IsMember(const Machine& machine) {
    return machine.config.join_existing
               ? membership().Find(MemberId{cluster_.IdOf(machine)}) != nullptr
               : !WasRemoved(machine);
  }

  Machine& AnyMachine() { return cluster_[simulator_.Below(cluster_.machines().size())]; }

  Machine& AnyRunning() {
    Machine& machine = AnyMachine();
    return machine.raft() != nullptr ? machine : Victim();
  }

  Machine& Victim() {
    Machine* leader = cluster_.Leader();
    return leader != nullptr && simulator_.Chance(0.5) ? *leader : AnyMachine();
  }

  // Requests that overlap, often with a fault among them.
  void Burst() {
    for (uint64_t left = 30 + simulator_.Below(20); left > 0; --left) {
      cluster_.RunFor(simulator_.UpTo(3ms));
      workload_.Issue(AnyRunning());
      if (simulator_.Chance(0.01)) Break(Victim());
    }
  }

  Machine& Equip(Machine& machine) {
    machine.disk.sync_time = simulator_.Pick<Duration>({200us, 2ms, 50ms});
    machine.disk.lateness = simulator_.Pick({0.0, 0.0, 0.03});
    machine.store.work_time = simulator_.Pick<Duration>({1ms, 20ms, 200ms});
    machine.store.entry_time = simulator_.Pick<Duration>({0ms, 0ms, 0ms, 2ms, 20ms});
    machine.rings = simulator_.Pick<RingShape>({{}, {}, {.bytes = 200}, {200, 1 << 18}});
    machine.SetSubscriberAway(simulator_.Chance(0.2));
    return machine;
  }

  void ChangeMembership() {
    // As an operator would, since any other change could leave too few for a quorum.
    if (AwaitsRemoval()) {
      Victim().Administer(cluster_.Change(Change::REMOVE, *emptied_));
      return;
    }
    const auto kind = simulator_.Pick(
        {Change::ADD, Change::ADD, Change::REMOVE, Change::UPDATE, Change::PROMOTE});
    const bool fresh = kind == Change::ADD && cluster_.machines().size() < kMachinesMax;
    Machine& subject = fresh                     ? Equip(cluster_.AddMachine())
                       : kind == Change::PROMOTE ? cluster_.machines().back()
                                                 : Victim();
    changes_.push_back(Victim().Administer(cluster_.Change(kind, subject, simulator_.Chance(0.5))));
    if (fresh) MendLater(subject);
  }

  // Whether the product promises to lose nothing if this member is emptied now: in each membership
  // that there has been, every quorum with it also has a member whose disk knows its instance id.
  bool IsRemembered(const Machine& machine) {
    const Id self = cluster_.IdOf(machine);
    const uint64_t instance = machine.identity().instance_id();
    std::set<Id> knowing;
    for (const Machine& other : cluster_.machines()) {
      const peerpb::Identity identity = other.identity();
      for (const peerpb::Instance& record : identity.instances()) {
        if (record.member_id() == self && record.instance_id() == instance) {
          knowing.insert(cluster_.IdOf(other));
        }
      }
    }
    const auto& memberships = cluster_.checker().memberships();
    return instance != 0 && !knowing.empty() &&
           std::none_of(memberships.begin(), memberships.end(), [&](const auto& each) {
             return each.second.IsVoter(MemberId{self}) &&
                    each.second.HasQuorum([&](MemberId id) { return !knowing.contains(Raw(id)); });
           });
  }

  bool IsMembershipSettled() {
    return std::all_of(changes_.begin(), changes_.end(), [&](uint64_t change) {
      return cluster_.checker().WasApplied(change) || cluster_.checker().WasRefused(change);
    });
  }

  // Whether the others are sure to be able to go on, and remove it.
  bool IsDispensable(const Machine& machine) {
    Checker& checker = cluster_.checker();
    if (!IsMembershipSettled() || checker.memberships().empty()) return false;
    std::set<Id> informed;
    for (const Machine& other : cluster_.machines()) {
      if (&other != &machine &&
          other.disk.synced.hard_state.commit >= checker.memberships().rbegin()->first) {
        informed.insert(cluster_.IdOf(other));
      }
    }
    return membership().HasQuorum([&](MemberId id) { return informed.contains(Raw(id)); });
  }

  void Empty(Machine& machine) {
    if (emptied_ != nullptr || !IsMember(machine) || !IsDispensable(machine) ||
        !IsRemembered(machine)) {
      return;
    }
    simulator_.Count("member emptied");
    emptied_ = &machine;
    machine.Empty();
    // With the others down, nobody answers the question that it asks at its start.
    if (simulator_.Chance(0.7)) {
      for (Machine& each : cluster_.machines()) {
        each.Kill();
        MendLater(each);
      }
    }
    Mend(machine);
  }

  bool AwaitsRemoval() { return emptied_ != nullptr && !WasRemoved(*emptied_); }

  static bool StoppedAsEmptied(const Machine& machine) {
    return machine.times_emptied > 0 &&
           absl::StrContains(machine.failure.message(), "--initial-cluster-state=existing");
  }

  // Returns what is amiss, as TryEveryMember does.
  std::string RemoveEmptied(Duration patience) {
    cluster_.RunFor(patience);
    if (!StoppedAsEmptied(*emptied_)) return "an emptied member does not stop";
    simulator_.Count("emptied member stopped");
    Victim().Administer(cluster_.Change(Change::REMOVE, *emptied_));
    cluster_.RunFor(patience);
    return "an emptied member cannot be removed";
  }

  void Narrow(Machine& machine) {
    const uint64_t directions = 1 + simulator_.Below(3);
    const double share = simulator_.Pick({0.5, 1.0, 1.0});
    for (Machine& other : cluster_.machines()) {
      if (!simulator_.Chance(share)) continue;
      if ((directions & 1) != 0) machine.sends_only_small_to.insert(&other);
      if ((directions & 2) != 0) other.sends_only_small_to.insert(&machine);
    }
  }

  void Break(Machine& machine) {
    MendLater(machine);
    const uint64_t kind = simulator_.Below(11);
    if (kind == 10) {
      Narrow(machine);
      AnyRunning().Propose(kPaddingBytes);
      return;
    }
    if (kind < 4) return Crash(machine);
    if (kind < 7) return Stall(machine);
    if (kind < 9) return Partition(machine);
    ipcpb::Admin move;
    move.set_move_leader_to(cluster_.IdOf(AnyMachine()));
    machine.Administer(move);
  }

  void Crash(Machine& machine) {
    const uint64_t kind = simulator_.Below(8);
    if (kind < 5) {
      simulator_.Count("daemon killed");
      machine.Kill(kDaemons[simulator_.Below(kDaemons.size())]);
    } else if (kind < 7) {
      simulator_.Count("member lost power");
      machine.LosePower();
    } else {
      simulator_.Count("cluster lost power");
      for (Machine& each : cluster_.machines()) {
        each.LosePower();
        MendLater(each);
      }
    }
    if (simulator_.Chance(0.1))
      machine.disk.files->FailAfter(simulator_.Below(12), DiskFault::kCrash);
    if (simulator_.Chance(0.3)) Revive(machine);
  }

  void Stall(Machine& machine) {
    const uint64_t kind = simulator_.Below(6);
    if (kind < 3) {
      simulator_.Count("daemon paused");
      machine.Pause(kDaemons[simulator_.Below(kDaemons.size())], true);
    } else if (kind < 5) {
      simulator_.Count("disk hung");
      machine.disk.hung = true;
    } else if (!machine.disk.files->has_failed()) {
      machine.disk.files->FailAfter(simulator_.Below(4), DiskFault::kIoError);
    }
  }

  void Partition(Machine& machine) {
    simulator_.Count("partition");
    const uint64_t kind = simulator_.Below(5);
    for (Machine& other : cluster_.machines()) {
      if (kind == 0) machine.side = 1;
      if (kind == 1) machine.cannot_reach.insert(&other);
      if (kind == 2) other.cannot_reach.insert(&machine);
      if (kind == 3 && simulator_.Chance(0.5)) other.cannot_reach.insert(&machine);
      if (kind == 4 && simulator_.Chance(0.4)) {
        other.side = 1;
        MendLater(other);
      }
    }
  }

  void MendLater(Machine& machine) {
    simulator_.After(simulator_.UpTo(simulator_.Pick<Duration>({100ms, 1s, 4s})), [this, &machine] {
      if (!machine.retired || simulator_.Chance(0.3)) Mend(machine);
    });
  }

  void Mend(Machine& machine) {
    machine.side = 0;
    machine.cannot_reach.clear();
    machine.sends_only_small_to.clear();
    for (Machine& other : cluster_.machines()) {
      other.cannot_reach.erase(&machine);
      other.sends_only_small_to.erase(&machine);
    }
    machine.disk.hung = false;
    machine.SetSubscriberAway(false);
    machine.SetSubscriberReading(true);
    for (const Component daemon : kDaemons) machine.Pause(daemon, false);
    Revive(machine);
  }

  void Revive(Machine& machine) {
    const bool never_ran = !machine.disk.synced.has_identity;
    // Without data, a member may be turned away: the list that it was given may be out of date.
    const bool may_fail = never_ran && (machine.config.join_existing || WasRemoved(machine));
    cluster_.checker().Expect(machine.failure.ok() || may_fail || StoppedAsEmptied(machine),
                              std::string(machine.failure.message()).c_str());
    if (never_ran && !IsMember(machine)) return machine.Kill();
    if (machine.config.join_existing) cluster_.ListMembersFor(machine);
    machine.Start();
  }

  // Returns what is amiss, or nothing.
  std::string TryEveryMember(Duration patience) {
    std::vector<std::tuple<const Machine*, const char*, uint64_t>> operations;
    for (Machine& machine : cluster_.machines()) {
      if (!IsMember(machine)) continue;
      operations.insert(operations.end(), {{&machine, " serves no write", machine.Propose()},
                                           {&machine, " serves no read", machine.Read()},
                                           {&machine, " reaches no leader", machine.CallLeader()}});
    }
    cluster_.RunFor(patience);
    Checker& checker = cluster_.checker();
    const auto name = [&](const Machine& machine) { return log::Hex(cluster_.IdOf(machine)); };
    for (const auto& [machine, complaint, operation] : operations) {
      if (!checker.WasServed(operation)) return name(*machine) + complaint;
    }
    for (const Machine& machine : cluster_.machines()) {
      if (!IsMember(machine)) {
        if (IsOwedRetirement(machine)) return name(machine) + " was removed and still runs";
      } else if (machine.applied() != checker.last_applied()) {
        return name(machine) + " lags";
      } else if (!machine.SubscriberCaughtUp()) {
        return name(machine) + " holds back events";
      }
    }
    return {};
  }

  // A removed member hears of it from any member that it knows of.
  bool IsOwedRetirement(const Machine& machine) {
    if (machine.raft() == nullptr) return false;
    const raft::PeerUrls& known = machine.raft()->peers();
    return std::any_of(known.begin(), known.end(),
                       [&](const auto& each) { return membership().Find(each.first) != nullptr; });
  }

  Cluster cluster_;
  Simulator& simulator_;
  Workload workload_;
  const bool with_auth_;
  const int steps_;
  const Duration pace_;  // The longest wait between steps.
  const double fault_rate_;
  const double change_rate_;
  const double burst_rate_;
  const double emptying_rate_;
  std::vector<uint64_t> changes_;  // The operations that asked for a change of membership.
  Machine* emptied_ = nullptr;     // At most one in a run.
};

}  // namespace

RunReport RunWithFaults(uint64_t seed) {
  FaultRun run(seed);
  Checker& checker = run.cluster().checker();
  try {
    run.RunWithFaults();
    run.Recover();
    run.RunWithDamagedStore();
    run.RunWithNarrowLinks();
  } catch (const std::exception& error) {
    checker.Expect(false, error.what());
  }
  const Simulator& simulator = run.cluster().simulator();
  return {checker.violation(), simulator.trace(), simulator.tally()};
}

}  // namespace bulkhead::sim
