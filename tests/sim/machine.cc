#include "tests/sim/machine.h"

#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/base/check.h"
#include "shared/base/wire.h"
#include "tests/sim/cluster.h"
#include "tests/sim/front_end_process.h"
#include "tests/sim/raft_process.h"

namespace bulkhead::sim {
namespace {

using frontend::Route;
using ipc::Component;
using Entry = etcdserverpb::InternalRaftRequest;
using Kind = Operation::Kind;

bool ShareRings(Component a, Component b) {
  return a == Component::kRaft || b == Component::kRaft ||
         (a != Component::kWal && b != Component::kWal);
}

Entry Put(size_t padding) {
  Entry request;
  request.mutable_put()->set_key("a");
  request.mutable_put()->set_value(std::string(padding, ' '));
  return request;
}

// The workload's queries and entries are the member's own, so that auth refuses none of them.
ipcpb::Query OwnQuery() {
  ipcpb::Query query;
  query.mutable_caller()->set_is_member(true);
  return query;
}

std::string Encode(uint64_t operation, const Entry& request) {
  std::string entry;
  wire::AppendNumber(entry, Entry::kIDFieldNumber, operation);
  CHECK(request.AppendToString(&entry));
  Entry as_member;
  as_member.mutable_caller()->set_is_member(true);
  CHECK(as_member.AppendToString(&entry));
  return entry;
}

}  // namespace

Machine::Machine(Cluster& cluster, Config config)
    : config(std::move(config)),
      disk{std::make_unique<test::ForgetfulDisk>(cluster.simulator().Random())},
      cluster_(cluster),
      subscriber_(std::make_unique<Subscriber>(cluster.simulator(), cluster.checker())) {}

Machine::~Machine() = default;

// ---- Processes ----

std::unique_ptr<Process> Machine::Spawn(Component daemon) {
  Simulator& simulator = cluster_.simulator();
  Checker& checker = cluster_.checker();
  switch (daemon) {
    case Component::kRaft:
      failure = absl::OkStatus();
      retired = handed_over = false;
      return std::make_unique<RaftProcess>(cluster_, *this);
    case Component::kWal:
      return std::make_unique<WalProcess>(simulator, checker, *this);
    case Component::kApply:
      return std::make_unique<ApplierProcess>(simulator, checker, config, store, memory_,
                                              [this](Process& process) { RestartSoon(process); });
    default:
      return std::make_unique<FrontEndProcess>(simulator, checker, config, *subscriber_);
  }
}

void Machine::Start(Component daemon) {
  if (running(daemon) != nullptr) return;
  Process& process = *processes_.emplace_back(Spawn(daemon));
  for (const Component other : kDaemons) {
    if (running(other) != nullptr && ShareRings(daemon, other)) {
      Process::Link(process, *running(other), rings);
    }
  }
  running(daemon) = &process;
}

void Machine::Kill(Component daemon) {
  if (running(daemon) != nullptr) std::exchange(running(daemon), nullptr)->Kill();
}

void Machine::Start() {
  for (const Component daemon : kDaemons) Start(daemon);
}

void Machine::Kill() {
  for (const Component daemon : kDaemons) Kill(daemon);
  memory_ = std::make_shared<MemberMemory>();
}

void Machine::LosePower() {
  Kill();
  disk.files->LosePower();
}

void Machine::Empty() {
  Kill();
  disk = {.sync_time = disk.sync_time};
  store = {};
  ++times_emptied;
}

void Machine::DamageStore() {
  Kill(Component::kApply);
  store.env.is_damaged = true;
  Start(Component::kApply);
}

void Machine::Pause(Component daemon, bool paused) {
  if (running(daemon) != nullptr) running(daemon)->Pause(paused);
}

void Machine::Leave() {
  if (raft() != nullptr) raft()->Leave();
}

void Machine::RestartSoon(Process& process) {
  Simulator& simulator = cluster_.simulator();
  simulator.After(simulator.UpTo(config.heartbeat_interval), [this, &process] {
    if (!process.alive()) return;
    Kill(process.self().component);
    Start(process.self().component);
  });
}

peerpb::Identity Machine::identity() const {
  peerpb::Identity identity;
  CHECK(identity.ParseFromString(disk.synced.identity));
  return identity;
}

RaftProcess* Machine::raft() const { return Running<RaftProcess>(Component::kRaft); }

FrontEndProcess* Machine::front_end() const { return Running<FrontEndProcess>(Component::kApi); }

ipc::Role Machine::role() const {
  return front_end() == nullptr || raft() == nullptr ? ipc::Role{} : front_end()->role();
}

Index Machine::applied() const {
  const auto* applier = Running<ApplierProcess>(Component::kApply);
  return applier == nullptr ? 0 : applier->applied();
}

// ---- Clients ----

uint64_t Machine::Write(const Entry& request) {
  const Kind kind = request.has_txn()          ? Kind::kSwap
                    : request.has_compaction() ? Kind::kChange
                                               : Kind::kWrite;
  const uint64_t operation = cluster_.checker().Begin(kind);
  std::string entry = Encode(operation, request);
  if (request.has_lease_grant()) {
    // A lease is named after the operation that grants it.
    Entry grant = request;
    grant.mutable_lease_grant()->set_id(static_cast<int64_t>(operation));
    entry = Encode(operation, grant);
  }
  if (front_end() != nullptr) front_end()->Submit(operation, Route::kPropose, std::move(entry));
  return operation;
}

uint64_t Machine::Propose(size_t padding) { return Write(Put(padding)); }

uint64_t Machine::ProposeAsApplier() {
  const uint64_t operation = cluster_.checker().Begin(Kind::kWrite);
  if (auto* applier = Running<ApplierProcess>(Component::kApply)) {
    applier->Propose(operation, Encode(operation, Put(0)));
  }
  return operation;
}

uint64_t Machine::Read(bool linearizable, int64_t revision) {
  const uint64_t operation =
      cluster_.checker().Begin(linearizable ? Kind::kLinearRead : Kind::kSerialRead, revision);
  ipcpb::Query query = OwnQuery();
  query.mutable_range()->set_key("a");
  query.mutable_range()->set_range_end("~");
  query.mutable_range()->set_revision(revision);
  if (front_end() != nullptr) {
    front_end()->Submit(operation, linearizable ? Route::kLinearRead : Route::kLocalQuery,
                        query.SerializeAsString());
  }
  return operation;
}

uint64_t Machine::Renew(int64_t lease) {
  const uint64_t operation = cluster_.checker().Begin(Kind::kRenewal, lease);
  ipcpb::Query query = OwnQuery();
  query.mutable_lease_keep_alive()->set_id(lease);
  if (front_end() != nullptr) {
    front_end()->Submit(operation, Route::kLeaderCall, query.SerializeAsString());
  }
  return operation;
}

uint64_t Machine::CallLeader() {
  const uint64_t operation = cluster_.checker().Begin(Kind::kOther);
  ipcpb::Query query = OwnQuery();
  query.mutable_lease_time_to_live()->set_id(1);
  if (front_end() != nullptr) {
    front_end()->Submit(operation, Route::kLeaderCall, query.SerializeAsString());
  }
  return operation;
}

uint64_t Machine::Administer(ipcpb::Admin admin) {
  const bool logged = admin.has_change_membership();
  const uint64_t operation = cluster_.checker().Begin(logged ? Kind::kChange : Kind::kOther);
  if (logged) admin.mutable_change_membership()->add_started_ids(operation);
  if (front_end() != nullptr) {
    front_end()->Submit(operation, logged ? Route::kMembership : Route::kAdmin,
                        admin.SerializeAsString());
  }
  return operation;
}

std::optional<absl::Status> Machine::ResultOf(uint64_t operation) const {
  return cluster_.checker().operation(operation).answer;
}

void Machine::SetSubscriberAway(bool away) {
  subscriber_->away = away;
  if (front_end() != nullptr) front_end()->TendSubscriber(/*ask_for_progress=*/false);
}

void Machine::SetSubscriberReading(bool reading) {
  if (std::exchange(subscriber_->reading, reading) == reading || front_end() == nullptr) return;
  front_end()->TendSubscriber(/*ask_for_progress=*/false);
}

void Machine::RewindSubscriber(int64_t revision) {
  subscriber_->Rewind(revision);
  AskForProgress();
}

void Machine::AskForProgress() {
  if (front_end() != nullptr) front_end()->TendSubscriber(/*ask_for_progress=*/true);
}

void Machine::SendStranger() {
  if (front_end() != nullptr) front_end()->SendStranger(memory_->served);
}

bool Machine::SubscriberCaughtUp() const { return subscriber_->caught_up(); }

}  // namespace bulkhead::sim
