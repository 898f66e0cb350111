// Peer messages, into a real Raft node of a cluster of three. Raft trusts its peers with its data,
// but none may crash it or make it contradict itself.
// Links: raft wal test_support

#include <array>

#include "daemons/raft/core/log.h"
#include "daemons/raft/member/bootstrap.h"
#include "daemons/raft/member/node.h"
#include "daemons/raft/protocol/wire_format.h"
#include "daemons/wal/contents.h"
#include "proto/bulkhead/ipc.pb.h"
#include "shared/base/check.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/fake_port.h"

namespace bulkhead::fuzz {
namespace {

using ipc::Component;
using raft::Kind;
using raft::MemberId;
using Id = uint64_t;
using Message = raft::WireMessage;

constexpr Id kSelf = 1;
constexpr Id kIds = 5;  // Of which 4 is a stranger.

enum Step : uint8_t { kFields, kBatch, kHello, kLink, kWait, kSync, kPropose, kRead, kSteps };

logpb::Membership Members(std::initializer_list<Id> ids) {
  logpb::Membership membership;
  for (const Id id : ids) membership.add_members()->set_id(id);
  return membership;
}

peerpb::Hello HelloFrom(Id id) {
  peerpb::Hello hello;
  hello.set_protocol_version(raft::kPeerProtocolVersion);
  hello.set_cluster_id(9);
  hello.set_from(id);
  hello.set_to(kSelf);
  return hello;
}

// The node, and all that is around it.
class World : private raft::Host, private raft::Network {
 public:
  World() : node_(TheConfig(), *this, *this, 1) {
    peerpb::Identity identity;
    identity.set_version(raft::kIdentityVersion);
    identity.set_cluster_id(9);
    identity.set_member_id(kSelf);
    identity.set_instance_id(1);
    identity.set_founder(true);
    *identity.mutable_first_membership() = Members({1, 2, 3});
    ipcpb::LogState state;
    state.set_identity(identity.SerializeAsString());
    node_.OnAttach({Component::kWal, 1}, wal_);
    node_.OnAttach({Component::kApply, 1}, applier_);
    node_.OnAttach({Component::kApi, 1}, front_end_);
    Deliver(Component::kWal, ipc::LogState{}, state.SerializeAsString());
    Deliver(Component::kApply, ipc::StoreState{});
    EndTurn();
    for (const Id id : {2, 3}) CHECK(node_.OnHello(HelloFrom(id)).ok());
  }

  bool stopped() const { return stopped_; }

  void Take(uint64_t step, Input& input) {
    if (step == kWait) now_ += std::chrono::milliseconds(input.Choice(5000));
    if (step == kSync) Deliver(Component::kWal, ipc::Synced{.sequence = sync_});
    if (step == kRead) Deliver(Component::kApi, ipc::LinearRead{1}, "query");
    if (step == kPropose) Deliver(Component::kApi, ipc::Propose{1, Raw(term_)}, "entry");
    if (step <= kLink) FromPeer(step, MemberId{2 + input.Choice(kIds - 2)}, input);
  }

  void EndTurn() {
    if (!stopped_) node_.OnTurnEnd();
    if (stopped_) return;
    const raft::Log& log = *node_.log();
    CHECK(log.term() >= term_ && log.commit() >= commit_.index && log.commit() <= log.last());
    CHECK(log.term() > term_ || vote_ == raft::kNoMember || log.vote() == vote_);
    CHECK(log.last_entry().term <= log.term() &&
          (Raw(commit_.index) == 0 || log.Contains(commit_)));
    term_ = log.term();
    vote_ = log.vote();
    commit_ = log.IdAt(log.commit());
    for (const auto& sent : std::exchange(wal_.sent, {})) Write(sent.View());
    for (const auto& sent : std::exchange(applier_.sent, {})) Apply(sent.View());
    front_end_.sent.clear();
  }

 private:
  static const Config& TheConfig() {
    static const Config kConfig;
    return kConfig;
  }

  TimePoint Now() const override { return now_; }
  uint64_t BulkBytesReceived(MemberId /*peer*/) const override { return 0; }
  void HandedOver() override {}
  // A peer's word that this member has lost entries, or holds wrong ones, stops it with a reason.
  void Fail(const absl::Status& reason) override {
    CHECK(absl::IsDataLoss(reason));
    stopped_ = true;
  }
  void Retire(const absl::Status& /*reason*/) override { stopped_ = true; }
  void Connect(const peerpb::Hello& /*hello*/, const raft::PeerUrls& /*peers*/) override {}
  uint64_t BulkBytesSent(MemberId /*peer*/) const override { return 0; }
  void Redial(MemberId /*peer*/) override {}
  void Describe(const std::string& /*url*/, Duration /*timeout*/) override {}
  bool HasRoom(MemberId /*to*/) const override { return true; }

  void Send(MemberId /*to*/, const raft::PeerMessage& typed) override {
    const Message message = raft::ToWire(typed);
    std::string batch;
    raft::AppendToBatch(batch, message);
    std::string_view rest = batch;
    Message again;
    CHECK(raft::TakeFromBatch(rest, again) && rest.empty());
    CHECK(raft::ToWire(raft::FromWire(again)) == message);
    if (message.kind == Kind::kAppendResponse && !message.Has(raft::Flag::kRejected)) {
      CHECK(message.index <= Raw(node_.log()->synced()));
    }
  }

  template <typename T>
  void Deliver(Component from, const T& header, std::string_view payload = {}) {
    test::FakePort port;
    port.Send(header, {payload});
    node_.OnMessage({from, 1}, port.sent.front().View());
  }

  void FromPeer(uint64_t step, MemberId from, Input& input) {
    if (step == kFields) {
      node_.OnPeerMessage(
          from, raft::FromWire({static_cast<Kind>(input.Number()), input.Number(), input.Number(),
                                input.Number(), input.Number(), input.Number(), input.Number(),
                                input.Number(), input.Number(), input.Number(), input.Piece()}));
    } else if (step == kBatch) {
      std::string_view batch = input.Piece();
      for (Message message; !batch.empty() && raft::TakeFromBatch(batch, message);) {
        node_.OnPeerMessage(from, raft::FromWire(message));
      }
    } else if (step == kHello) {
      peerpb::Hello hello;
      const bool parsed = hello.ParseFromString(std::string(input.Piece()));
      if (parsed && node_.OnHello(hello).ok())
        CHECK(hello.cluster_id() == 9 && hello.to() == kSelf);
    } else {
      const uint64_t change = input.Choice(6);
      const auto lane = static_cast<raft::Lane>(change % 2);
      if (change >= 4) return node_.OnStreamClosed(from, lane);
      node_.OnLinkChanged(from, lane, change < 2);
    }
  }

  // The real log must take whatever Raft writes.
  void Write(const ipc::Message& message) {
    if (message.type == ipc::Type::kSync) sync_ = message.As<ipc::Sync>().sequence;
    if (message.type != ipc::Type::kEntry) return;
    const auto entry = message.As<ipc::Entry>();
    CHECK(entry.index > applied_ || entry.index > written_);
    CHECK(disk_.Apply({wal::RecordType::kEntry, entry.index, entry.term}, {}).ok());
    written_ = entry.index;
  }

  void Apply(const ipc::Message& message) {
    if (message.type == ipc::Type::kInstallChunk) {
      const uint64_t transfer = message.As<ipc::InstallChunk>().transfer;
      Deliver(Component::kApply,
              ipc::InstallProgress{transfer, ++chunks_, message.payload.empty()});
    }
    if (message.type != ipc::Type::kEntry) return;
    const auto entry = message.As<ipc::Entry>();
    CHECK(entry.index == ++applied_ && entry.index <= Raw(commit_.index) &&
          entry.term >= applied_term_);
    applied_term_ = entry.term;
    Deliver(Component::kApply, ipc::ApplyProgress{applied_, 0});
  }

  TimePoint now_{std::chrono::hours(1)};
  test::FakePort wal_;
  test::FakePort applier_;
  test::FakePort front_end_;
  wal::Contents disk_;
  raft::Node node_;
  bool stopped_ = false;
  MemberId vote_{};
  raft::Term term_{};
  raft::EntryId commit_;
  uint64_t applied_term_ = 0;
  uint64_t written_ = 0;
  uint64_t applied_ = 0;
  uint64_t sync_ = 0;
  uint64_t chunks_ = 0;
};

void Run(std::string_view bytes) {
  World world;
  for (Input input(bytes); !input.empty() && !world.stopped();) {
    // Several steps may share a turn.
    const uint64_t step = input.Choice(2 * kSteps);
    world.Take(step % kSteps, input);
    if (step < kSteps) world.EndTurn();
  }
  world.EndTurn();
}

Script Then(Script script, Id from, const Message& m) {
  script.Number(kFields).Number(from - 2).Number(static_cast<uint64_t>(m.kind));
  for (const uint64_t number :
       {m.term, m.index, m.log_term, m.commit, m.hint, m.id, m.session, m.sequence, m.flags}) {
    script.Number(number);
  }
  return script.Piece(m.data).Number(kSync);
}

std::string Entries(raft::Term term, std::initializer_list<Id> members) {
  logpb::MembershipChange change;
  *change.mutable_result() = Members(members);
  if (members.size() < 3) change.mutable_result()->add_removed_ids(kSelf);
  raft::EntryRun run;
  run.Add({term, raft::EntryKind::kNormal, "put"});
  run.Add({term, raft::EntryKind::kMembership, change.SerializeAsString()});
  return std::string(run.Read(raft::Index{1}, raft::Index{2}).bytes);
}

Script Following(const std::string& entries) {
  return Then(
      Script().Number(kSync), 2,
      {.kind = Kind::kAppendRequest, .term = 2, .index = 1, .log_term = 1, .data = entries});
}

Script Leading() {
  Script script = Script().Number(kSync).Number(kWait).Number(2500);
  script = Then(script, 2, {.kind = Kind::kPreVoteResponse, .term = 2});
  script = Then(script, 2, {.kind = Kind::kVoteResponse, .term = 2});
  return Then(script, 2, {.kind = Kind::kAppendResponse, .term = 2, .index = 2, .hint = 2});
}

std::vector<std::string> Seeds() {
  const Script follower = Following(Entries(raft::Term{2}, {1, 2, 3, 4}));
  const Message commit{.kind = Kind::kHeartbeat, .term = 2, .index = 3, .log_term = 2, .commit = 3};
  std::string batch;
  raft::AppendToBatch(batch, commit);
  raft::AppendToBatch(batch, {.kind = Kind::kTimeoutNow, .term = 2});
  ipcpb::Admin removal;
  removal.mutable_change_membership()->set_kind(logpb::MembershipChange::REMOVE);
  removal.mutable_change_membership()->mutable_member()->set_id(3);
  const std::string change = removal.SerializeAsString();
  const std::string rival = Entries(raft::Term{3}, {1, 2, 3});
  const Script receiving = Then(
      follower, 2, {.kind = Kind::kSnapshotBegin, .term = 2, .index = 9, .log_term = 2, .id = 5});

  std::vector<std::string> seeds = {
      Script(follower).Number(kRead).Number(kPropose).Number(kBatch).Number(0).Piece(batch),
      Then(follower, 3,
           {.kind = Kind::kAppendRequest, .term = 3, .index = 1, .log_term = 1, .data = rival}),
      Then(Following(Entries(raft::Term{2}, {2, 3})), 2, commit).Number(kWait).Number(4000),
      Then(receiving, 2, {.kind = Kind::kSnapshotChunk, .id = 5, .data = "rows"}),
      Script().Number(kHello).Number(0).Piece(HelloFrom(4).SerializeAsString()).Number(kLink),
      Then(Then(Leading(), 2,
                {.kind = Kind::kForwardedChange, .term = 2, .sequence = 1, .data = change}),
           2, {.kind = Kind::kAppendResponse, .term = 2, .index = 3, .hint = 3})};
  for (uint64_t kind = 1; kind <= static_cast<uint64_t>(Kind::kLaneReport); ++kind) {
    const Message message{static_cast<Kind>(kind), 2, 2, 2, 2, 2, 1, 1, 1, 0, "data"};
    seeds.push_back(Then(Leading().Number(kPropose).Number(kRead), 3, message));
    seeds.push_back(Then(follower, 2, message).Number(kWait).Number(200));
  }
  peerpb::Instances records;
  for (const Id id : {1, 3, 3}) {
    peerpb::Instance& record = *records.add_instances();
    record.set_member_id(id);
    record.set_instance_id(records.instances_size());
    record.set_held(1);
  }
  const std::string dispute = records.SerializeAsString();
  seeds.push_back(Then(Leading(), 2, {.kind = Kind::kControlInstanceRecords, .data = dispute}));
  Script stalling = Leading().Number(kLink).Number(0).Number(0);
  for (int i = 0; i < 15; ++i) {
    stalling = Then(stalling.Number(kWait).Number(200), 2, {.kind = Kind::kLaneReport});
  }
  seeds.push_back(stalling);
  return seeds;
}

const Target kTarget("peer", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
