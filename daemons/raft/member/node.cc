#include "daemons/raft/member/node.h"

#include <absl/strings/str_cat.h>

#include "daemons/raft/member/bootstrap.h"
#include "daemons/raft/member/member.h"
#include "daemons/raft/protocol/wire_format.h"
#include "proto/etcd/cluster.pb.h"
#include "shared/api/parse.h"
#include "shared/base/status.h"

namespace bulkhead::raft {

// Start-up: wait for the log and the store, find an identity or an instance id if the log has none,
// make that durable, and only then let the member say or apply anything. So a start that is cut
// short before that leaves nothing, here or with the peers.
class Node::Impl {
 public:
  Impl(const Config& config, Host& host, Network& network, uint64_t seed)
      : config_(config), host_(host), network_(network), seed_(seed) {}

  // Null until it has started.
  Member* member() {
    if (member_ != nullptr) member_->SetTime(host_.Now());
    return member_.get();
  }

  absl::Status OnStartUpMessage(const ipc::Message& message);
  absl::Status AdvanceStartUp();

 private:
  friend class Node;

  absl::Status FindIdentity();
  void SaveNewIdentity();

  const Config& config_;
  Host& host_;
  Network& network_;
  const uint64_t seed_;
  Ports ports_;

  std::optional<ipcpb::LogState> log_state_;
  std::optional<StoreSummary> store_;
  std::optional<Bootstrap> bootstrap_;
  std::optional<peerpb::Identity> new_identity_;
  bool saving_identity_ = false;
  etcdserverpb::MemberListResponse published_;
  bool downgraded_ = false;
  bool diverged_ = false;  // It outlasts the applier that said so, until the next one speaks.
  std::unique_ptr<Member> member_;
};

absl::Status Node::Impl::OnStartUpMessage(const ipc::Message& message) {
  if (message.type == ipc::Type::kLogState) {
    if (!ParseMessage(message.payload, log_state_.emplace())) {
      return absl::DataLossError("the WAL writer's account of the log is malformed");
    }
  } else if (message.type == ipc::Type::kStoreState) {
    absl::StatusOr<StoreSummary> store = StoreSummary::Parse(message);
    RETURN_IF_ERROR(store.status());
    store_ = *std::move(store);
  } else if (message.type == ipc::Type::kSynced && saving_identity_) {
    log_state_->set_identity(new_identity_->SerializeAsString());
  }
  return absl::OkStatus();
}

absl::Status Node::Impl::AdvanceStartUp() {
  if (!log_state_ || !store_) return absl::OkStatus();
  if (store_->applied.index > Index{0} && log_state_->identity().empty()) {
    return absl::DataLossError(absl::StrCat(
        "the store in ", config_.store_dir, " holds data, but the log in ", config_.wal_dir,
        " is empty: is --wal-dir right, and mounted? Starting without the log would forget votes"));
  }
  // With neither a log nor a store, it would pass for a new member.
  if (!store_->damage.empty() && log_state_->identity().empty())
    return absl::DataLossError(absl::StrCat(store_->damage, "; and the log is empty"));
  if (log_state_->identity().empty()) return FindIdentity();

  absl::StatusOr<peerpb::Identity> identity = ParseIdentity(log_state_->identity());
  RETURN_IF_ERROR(identity.status());
  absl::StatusOr<Log::Contents> contents = ReadLogState(*log_state_);
  RETURN_IF_ERROR(contents.status());
  if (identity->instance_id() == 0) {
    new_identity_ = *std::move(identity);
    SaveNewIdentity();
    return absl::OkStatus();
  }
  LoadSizes(*identity, *contents);
  member_ =
      std::make_unique<Member>(config_, host_, network_, ports_,
                               Member::Start{*std::move(identity), *std::move(contents),
                                             *std::move(log_state_), *std::move(store_), seed_});
  for (const auto& [session, port] : ports_.front_ends) port->PauseReceiving(false);
  return absl::OkStatus();
}

absl::Status Node::Impl::FindIdentity() {
  if (log_state_->last_index() > 0) {
    return absl::DataLossError(
        absl::StrCat("the log in ", config_.wal_dir, " has entries but no identity"));
  }
  if (!new_identity_) {
    if (!bootstrap_) bootstrap_.emplace(config_, network_, host_.Now());
    const auto identity = bootstrap_->Advance(host_.Now());
    if (!identity) return absl::OkStatus();
    RETURN_IF_ERROR(identity->status());
    new_identity_ = **identity;
    bootstrap_.reset();
  }
  SaveNewIdentity();
  return absl::OkStatus();
}

void Node::Impl::SaveNewIdentity() {
  new_identity_->set_instance_id(seed_ | 1);
  if (std::exchange(saving_identity_, true)) return;
  ports_.wal->Send(ipc::SaveIdentity{}, {new_identity_->SerializeAsString()});
  ports_.wal->Send(ipc::Sync{kIdentitySequence});
}

Node::Node(const Config& config, Host& host, Network& network, uint64_t seed)
    : impl_(std::make_unique<Impl>(config, host, network, seed)) {}

Node::~Node() = default;

void Node::OnAttach(const ipc::Peer& peer, ipc::Port& port) {
  Ports& ports = impl_->ports_;
  if (peer.component == ipc::Component::kWal) ports.wal = &port;
  if (peer.component == ipc::Component::kApply) ports.applier = &port;
  if (peer.component == ipc::Component::kApi) ports.front_ends[peer.session] = &port;
  if (Member* member = impl_->member()) return member->OnAttach(peer, port);
  if (peer.component == ipc::Component::kApi) port.PauseReceiving(true);
}

void Node::OnDetach(const ipc::Peer& peer) {
  if (peer.component == ipc::Component::kWal) {
    impl_->ports_.wal = nullptr;
    impl_->log_state_.reset();
    impl_->saving_identity_ = false;
  } else if (peer.component == ipc::Component::kApply) {
    impl_->ports_.applier = nullptr;
    impl_->store_.reset();
  } else {
    impl_->ports_.front_ends.erase(peer.session);
  }
  if (Member* member = impl_->member()) member->OnDetach(peer);
}

void Node::OnMessage(const ipc::Peer& peer, const ipc::Message& message) {
  if (message.type == ipc::Type::kDowngraded) {
    impl_->downgraded_ = message.As<ipc::Downgraded>().downgraded != 0;
    return;
  }
  if (message.type == ipc::Type::kMembers) {
    if (!ParseMessage(message.payload, impl_->published_)) impl_->published_.Clear();
    return;
  }
  if (message.type == ipc::Type::kDiverged) {
    impl_->diverged_ = message.As<ipc::Diverged>().diverged != 0;
    return;
  }
  if (Member* member = impl_->member()) return member->OnMessage(peer, message);
  if (const absl::Status status = impl_->OnStartUpMessage(message); !status.ok()) {
    impl_->host_.Fail(status);
  }
}

void Node::OnTurnEnd() {
  if (impl_->member_ == nullptr) {
    if (const absl::Status status = impl_->AdvanceStartUp(); !status.ok()) {
      return impl_->host_.Fail(status);
    }
  }
  if (Member* member = impl_->member()) {
    member->SetDiverged(impl_->diverged_);
    member->OnTurnEnd();
  }
}

TimePoint Node::NextDeadline() const {
  if (impl_->member_ != nullptr) return impl_->member_->NextDeadline();
  const bool asking = impl_->bootstrap_ && impl_->log_state_ && impl_->store_;
  return asking ? impl_->bootstrap_->NextDeadline() : TimePoint::max();
}

void Node::Leave() {
  if (Member* member = impl_->member()) return member->Leave();
  impl_->host_.HandedOver();
}

absl::Status Node::OnHello(const peerpb::Hello& hello) {
  if (Member* member = impl_->member()) return member->OnHello(hello);
  return absl::UnavailableError("the member is starting");
}

void Node::OnPeerMessage(MemberId from, const PeerMessage& message) {
  impl_->member()->OnPeerMessage(from, message);
}

void Node::OnStreamClosed(MemberId from, Lane lane) { impl_->member()->OnStreamClosed(from, lane); }

void Node::OnLinkChanged(MemberId peer, Lane lane, bool up) {
  impl_->member()->OnLinkChanged(peer, lane, up);
}

void Node::OnDescription(const std::string& url,
                         const absl::StatusOr<peerpb::Description>& answer) {
  if (impl_->bootstrap_) impl_->bootstrap_->OnDescription(url, answer);
}

peerpb::Description Node::Describe() const {
  peerpb::Description description;
  description.set_protocol_version(kPeerProtocolVersion);
  if (impl_->member_ != nullptr) impl_->member_->Describe(description);
  return description;
}

std::vector<etcd_files::Member> Node::ListMembers() const {
  std::vector<etcd_files::Member> members;
  const peerpb::Description description = Describe();
  for (const logpb::Member& known : description.membership().members()) {
    etcd_files::Member& member = members.emplace_back();
    member.id = known.id();
    member.peer_urls.assign(known.peer_urls().begin(), known.peer_urls().end());
    member.is_learner = known.is_learner();
    member.name = known.initial_name();
    for (const etcdserverpb::Member& published : impl_->published_.members()) {
      if (published.id() != member.id) continue;
      member.name = published.name();
      member.client_urls.assign(published.clienturls().begin(), published.clienturls().end());
    }
  }
  return members;
}

bool Node::knows_leader() const {
  return impl_->member_ != nullptr && impl_->member_->knows_leader();
}

bool Node::leads() const { return impl_->member_ != nullptr && impl_->member_->leads(); }

const logpb::EtcdMode* Node::etcd_mode() const {
  return impl_->member_ == nullptr ? nullptr : impl_->member_->etcd_mode();
}

bool Node::downgraded() const { return impl_->downgraded_; }

const Log* Node::log() const {
  return impl_->member_ == nullptr ? nullptr : &impl_->member_->log();
}

}  // namespace bulkhead::raft
