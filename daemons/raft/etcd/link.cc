#include "daemons/raft/etcd/link.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <utility>

#include "daemons/raft/etcd/leader_calls.h"
#include "daemons/raft/transport/peer_meter.h"
#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/parse.h"
#include "shared/api/versions.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/etcd_files/releases.h"

namespace bulkhead::raft::etcd {
namespace {

constexpr Duration kRedialPause = std::chrono::milliseconds(100);
// etcd gives up a stream that is silent for five seconds.
constexpr Duration kIdleFramePause = std::chrono::seconds(1);
constexpr Duration kWarningPause = std::chrono::seconds(30);
// With the first amount unsent, HasRoom is false. With the second, messages are dropped.
constexpr size_t kUnsentBytesSoftMax = 4 << 20;
constexpr size_t kUnsentBytesMax = 64 << 20;

constexpr int kOk = 200;
constexpr int kUnknownCaller = 404;
constexpr int kRemoved = 410;

}  // namespace

Link::Link(Dialling& dialling, Node& node, const peerpb::Hello& own, MemberId peer, uint64_t number)
    : loop_(dialling.loop),
      node_(node),
      own_(own),
      peer_(peer),
      client_(dialling),
      translator_(
          *node.log(), *node.etcd_mode(), number,
          [this](const PeerMessage& message) { Deliver(message); },
          [this](RaftMessage& message) { Transmit(message); }) {
  client_.set_headers({{std::string(kOwnHeader), "1"},
                       {"Content-Type", std::string(kProtobufType)},
                       {"X-Server-From", log::Hex(own.from())},
                       {"X-Raft-To", Hex(peer)},
                       {"X-Etcd-Cluster-ID", log::Hex(own.cluster_id())},
                       {"X-Server-Version", EtcdVersionOf(node.etcd_mode()->minor())},
                       {"X-Min-Cluster-Version", "3.0.0"},
                       {"X-PeerURLs", absl::StrJoin(own.peer_urls(), ",")}});
}

void Link::set_urls(const std::vector<std::string>& urls) { client_.set_urls(urls_ = urls); }

// ---- The streams that we read ----

bool Link::Poll(bool may_dial) {
  const bool was_up = up_;
  PollStream(may_dial);
  if (!up_) {
    client_.Clear();
    hashes_ = {};
    upload_.reset();
    later_.clear();
    return was_up;
  }
  client_.Poll();
  for (const auto& step : std::exchange(later_, {})) step();
  if (const auto response = upload_ ? upload_->Poll(loop_.now()) : std::nullopt) {
    if (response->done || response->refused) upload_.reset();
    Deliver(*response);
  }
  if (loop_.now() >= idle_frames_due_) {
    idle_frames_due_ = loop_.now() + kIdleFramePause;
    for (const StreamKind kind : {StreamKind::kMessages, StreamKind::kAppends})
      Write(kind, IdleFrame(kind));
  }
  return !was_up;
}

void Link::PollStream(bool may_dial) {
  const HttpCall* const call = messages_ != nullptr ? messages_->call.get() : nullptr;
  if (call != nullptr && messages_->ended()) {
    const absl::Status verdict = Judge(*call);
    if (absl::IsFailedPrecondition(verdict) && loop_.now() >= warning_due_) {
      warning_due_ = loop_.now() + kWarningPause;
      log::Warn("cannot work with an etcd peer", {{"member-id", Hex(peer_)}, {"error", verdict}});
    }
    up_ = verdict.ok() && call->status() != kOk;
    if (up_ && call->status() == kRemoved)
      later_.emplace_back([this] { Deliver(RemovalNotice{}); });
    if (!up_) client_.TryNextUrl();
    messages_.reset();
    appends_.reset();
  } else if (call != nullptr && call->status() == kOk) {
    if (!up_) messages_->failure = Judge(*call);
    up_ = messages_->failure.ok();
    if (up_ && (appends_ == nullptr || (appends_->ended() && loop_.now() >= redial_due_)))
      appends_ = Dial(StreamKind::kAppends);
  } else if (call == nullptr && may_dial && loop_.now() >= redial_due_) {
    messages_ = Dial(StreamKind::kMessages);
  }
}

std::unique_ptr<Link::Incoming> Link::Dial(StreamKind kind) {
  redial_due_ = loop_.now() + kRedialPause;
  auto incoming = std::make_unique<Incoming>(kind);
  incoming->call =
      client_.Open({.path = absl::StrCat(ToAbsl(kStreamPath),
                                         kind == StreamKind::kAppends ? "msgapp/" : "message/",
                                         log::Hex(own_.from())),
                    .on_body = [this, &stream = *incoming](std::string_view bytes) {
                      OnStreamBytes(stream, bytes);
                    }});
  return incoming;
}

// FAILED_PRECONDITION if it is etcd, but not one that this member can work with.
absl::Status Link::Judge(const HttpCall& call) const {
  const std::string version = call.Header("X-Server-Version");
  if (version.empty()) return absl::UnavailableError("it is not etcd");
  if (call.status() != kOk && call.status() != kUnknownCaller && call.status() != kRemoved)
    return absl::FailedPreconditionError(absl::StripAsciiWhitespace(call.body()));
  if (call.Header("X-Etcd-Cluster-ID") != log::Hex(own_.cluster_id()))
    return absl::FailedPreconditionError("cluster ID mismatch");
  const logpb::EtcdMode* const mode = node_.etcd_mode();
  return etcd_files::CheckPeerRelease(version, mode != nullptr ? mode->minor() : 0);
}

void Link::OnStreamBytes(Incoming& stream, std::string_view bytes) {
  if (!stream.failure.ok()) return;
  PeerMeter::Of(peer_).received_bytes.Add(bytes.size());
  stream.frames.Add(bytes);
  for (;;) {
    const auto message = stream.frames.Next();
    stream.failure = message.status();
    if (!message.ok() || !message->has_value()) return;
    Receive(**message);
  }
}

void Link::TellNode() const {
  PeerMeter::Of(peer_).OnLinkChanged(MemberId{own_.from()}, up_);
  log::Info(up_ ? "connected to an etcd peer" : "lost the connection to an etcd peer",
            {{"member-id", Hex(peer_)}});
  if (up_) {
    peerpb::Hello hello = own_;
    hello.set_to(own_.from());
    hello.set_from(Raw(peer_));
    hello.clear_peer_urls();
    for (const std::string& url : urls_) hello.add_peer_urls(url);
    node_.OnHello(hello).IgnoreError();
  } else {
    node_.OnStreamClosed(peer_, Lane::kControl);
  }
  for (const Lane lane : {Lane::kControl, Lane::kBulk}) node_.OnLinkChanged(peer_, lane, up_);
}

void Link::Recheck(const TlsClientContext& tls) {
  if (messages_ != nullptr && !messages_->ended() && !messages_->call->IsTrustedBy(tls))
    messages_->failure = absl::UnauthenticatedError("it is no longer trusted");
}

// ---- Messages ----

void Link::Receive(const RaftMessage& message) {
  if (up_ && message.from() == Raw(peer_) && message.to() == own_.from())
    translator_.Receive(message);
}

void Link::Deliver(const PeerMessage& message) {
  node_.OnPeerMessage(peer_, message);
  loop_.StayAwake();  // The node's turn may be over already.
}

void Link::Send(const PeerMessage& message) {
  if (const auto* call = std::get_if<ForwardedCall>(&message)) {
    AskAboutLease(client_, call->query,
                  [this, session = call->session, request = call->request](
                      uint64_t code, std::string_view payload) {
                    later_.emplace_back([=, this, payload = std::string(payload)] {
                      Deliver(ForwardedResult{session, request, code, payload});
                    });
                  });
  } else if (const auto* proposal = std::get_if<ForwardedProposal>(&message)) {
    Forward(*proposal);
  } else if (const auto* result = std::get_if<ForwardedResult>(&message)) {
    OnResult(*result);
  } else if (const auto* note = std::get_if<ApplierNote>(&message)) {
    if (std::optional<std::string> answer = hashes_.OnNote(client_, note->note))
      later_.emplace_back([this, answer = *std::move(answer)] { Deliver(ApplierNote{answer}); });
  } else if (const auto* begin = std::get_if<SnapshotBegin>(&message)) {
    RaftMessage header;
    header.set_from(own_.from());
    header.set_to(Raw(peer_));
    upload_.emplace(client_, header, *begin);
  } else if (const auto* chunk = std::get_if<SnapshotChunk>(&message)) {
    if (upload_) upload_->On(*chunk);
  } else if (const auto* response = std::get_if<SnapshotResponse>(&message)) {
    if (download != nullptr) download->On(*response);
    loop_.StayAwake();
  } else {
    translator_.Send(message);
  }
}

void Link::Forward(const ForwardedProposal& proposal) {
  ipcpb::Admin admin;
  if (proposal.kind == EntryKind::kNormal || !ParseMessage(proposal.payload, admin) ||
      admin.change_membership().kind() != logpb::MembershipChange::PROMOTE) {
    return translator_.Send(proposal);
  }
  AskToPromote(client_, admin.change_membership().member().id(), admin.change_membership().token(),
               [this, session = proposal.session, request = proposal.request](
                   uint64_t code, std::string_view payload) {
                 Deliver(ForwardedResult{session, request, code, payload});
               });
}

void Link::OnResult(const ForwardedResult& result) {
  const auto call = calls.extract(result.request);
  if (call.empty()) return;
  net::HttpExchange& exchange = *call.mapped();
  exchange.request().path.starts_with(kPromotionPath) ? RefusePromotion(exchange, result.payload)
                                                      : RespondAboutLease(exchange, result);
  loop_.StayAwake();
}

void Link::Transmit(RaftMessage& message) {
  message.set_from(own_.from());
  message.set_to(Raw(peer_));
  const bool is_apart = message.type() == RaftMessage::APPEND &&
                        streams[static_cast<size_t>(StreamKind::kAppends)] != nullptr;
  const StreamKind kind = is_apart ? StreamKind::kAppends : StreamKind::kMessages;
  if (streams[static_cast<size_t>(kind)] != nullptr) return Write(kind, Frame(kind, message));
  client_.Ask({.method = "POST",
               .path = std::string(etcd_files::kRaftMessagePath),
               .body = message.SerializeAsString()});
}

void Link::Write(StreamKind kind, const std::string& frame) {
  net::HttpExchange* const stream = streams[static_cast<size_t>(kind)];
  if (stream == nullptr) return;
  if (stream->UnsentBytes() >= kUnsentBytesMax) return PeerMeter::Of(peer_).send_failures.Add();
  PeerMeter::Of(peer_).sent_bytes.Add(frame.size());
  stream->Write(frame);
  loop_.StayAwake();  // The server writes before the node's turn ends.
}

bool Link::HasRoom() const {
  return up_ && client_.HasRoom() &&
         std::ranges::all_of(streams, [](const net::HttpExchange* stream) {
           return stream == nullptr || stream->UnsentBytes() < kUnsentBytesSoftMax;
         });
}

}  // namespace bulkhead::raft::etcd
