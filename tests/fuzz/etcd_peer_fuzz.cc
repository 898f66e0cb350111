// A stream from an etcd peer, through the translator into Raft's core, and what goes back.
// Links: raft

#include "daemons/raft/core/core.h"
#include "daemons/raft/etcd/translator.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/base/check.h"
#include "shared/etcd_files/entries.h"
#include "shared/etcd_files/releases.h"
#include "tests/fuzz/fuzz.h"

namespace bulkhead::fuzz {
namespace {

using raft::etcd::RaftMessage;

constexpr raft::MemberId kSelf{1};
constexpr raft::MemberId kPeer{2};

logpb::EtcdMode Mode() {
  return etcd_files::ModeOf(/*minor=*/6, /*lease_ttl_min=*/2, /*learners_max=*/1);
}

class Follower : private raft::Outbox {
 public:
  void Receive(const RaftMessage& message) {
    for (const etcdfilepb::Entry& entry : message.entries()) CheckRoundTrip(entry);
    context_ = message.type() == RaftMessage::HEARTBEAT ? message.context() : "";
    translator_.Receive(message);
    core_.Send();
  }

 private:
  // A change that we take from etcd reaches another etcd as it was, even if it is refused.
  static void CheckRoundTrip(const etcdfilepb::Entry& entry) {
    etcd_files::Members members{.current = {{1, {.id = 1}}}, .etcd_mode = Mode()};
    const auto ours = etcd_files::FromEtcd(entry, members);
    etcdfilepb::Entry back;
    if (entry.type() != etcdfilepb::Entry::CONF_CHANGE || !ours.ok()) return;
    CHECK(etcd_files::ToEtcd(ours->is_membership, ours->payload, back));
    CHECK(back.type() == entry.type() && back.data() == entry.data());
  }

  void Send(raft::MemberId /*to*/, const raft::Message& message) override {
    translator_.Send(raft::AsPeerMessage(message));
  }
  bool HasRoom(raft::MemberId /*to*/) const override { return true; }

  void Deliver(const raft::PeerMessage& message) {
    std::visit(
        [this](const auto& each) {
          if constexpr (std::is_constructible_v<raft::Message, decltype(each)>)
            core_.Step(kPeer, each);
        },
        message);
  }

  // etcd dies of an echo that it did not ask for, and nothing is synced here.
  void CheckSent(const RaftMessage& message) const {
    if (message.type() == RaftMessage::HEARTBEAT_RESPONSE)
      CHECK(message.context().empty() || message.context() == context_);
    if (message.type() == RaftMessage::APPEND_RESPONSE && !message.reject())
      CHECK(message.index() == 0);
  }

  raft::Log log_{raft::Log::Contents()};
  raft::Core core_{{.self = kSelf}, TimePoint(), log_, *this};
  raft::etcd::Translator translator_{log_, Mode(), 1,
                                     [this](const raft::PeerMessage& message) { Deliver(message); },
                                     [this](const RaftMessage& message) { CheckSent(message); }};
  std::string context_;
};

void Run(std::string_view bytes) {
  Follower follower;
  Input input(bytes);
  const auto kind = static_cast<raft::etcd::StreamKind>(input.Choice(2));
  raft::etcd::FrameReader frames(kind);
  while (!input.empty()) {
    // Most pieces get a sound frame, so that odd messages reach past the framing.
    const bool is_framed = input.Choice(8) != 0;
    const std::string_view piece = input.Piece();
    etcd_files::PeerVersions::Parse(piece);
    if (is_framed && kind == raft::etcd::StreamKind::kAppends) frames.Add("\2");
    if (is_framed) frames.Add(raft::etcd::EncodeNumber(piece.size()));
    frames.Add(piece);
    for (auto next = frames.Next(); next.ok() && next->has_value(); next = frames.Next())
      follower.Receive(**next);
  }
}

std::vector<std::string> Seeds() {
  RaftMessage message;
  message.set_type(RaftMessage::APPEND);
  message.set_term(2);
  const auto add = [&](etcdfilepb::Entry::Type type, const std::string& data) {
    etcdfilepb::Entry& entry = *message.add_entries();
    entry.set_type(type);
    entry.set_term(2);
    entry.set_index(message.entries_size());
    entry.set_data(data);
  };
  for (const uint64_t id : {2, 1, 1}) {
    etcdfilepb::ConfChange change;
    change.set_member_id(id);
    change.set_member_json(
        etcd_files::Member{.id = id, .peer_urls = {std::to_string(id)}}.ToJson());
    add(etcdfilepb::Entry::CONF_CHANGE, change.SerializeAsString());
  }
  etcdserverpb::InternalRaftRequest request;
  request.mutable_put()->set_key("k");
  add(etcdfilepb::Entry::NORMAL, request.SerializeAsString());
  using raft::etcd::EncodeNumber;
  const std::string entry = message.entries(3).SerializeAsString();
  const std::string appends =
      Script()
          .Number(1)
          .Number(1)
          .Piece(message.SerializeAsString())
          .Number(0)
          .Piece("\1" + EncodeNumber(1) + EncodeNumber(entry.size()) + entry + EncodeNumber(4));
  Script script;
  script.Number(0);
  script.Number(1).Piece(message.SerializeAsString());
  message.set_commit(3);
  message.set_context("12345678");
  for (const auto type :
       {RaftMessage::APPEND, RaftMessage::HEARTBEAT, RaftMessage::PROPOSAL, RaftMessage::READ_INDEX,
        RaftMessage::READ_INDEX_RESPONSE, RaftMessage::PRE_VOTE, RaftMessage::VOTE}) {
    message.set_type(type);
    script.Number(1).Piece(message.SerializeAsString());
  }
  return {script, appends,
          Script().Number(0).Number(1).Piece(etcd_files::PeerVersions::JsonOf(Mode()))};
}

const Target kTarget("etcd_peer", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
