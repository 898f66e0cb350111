#include "daemons/raft/etcd/routes.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <utility>

#include "daemons/raft/etcd/leader_calls.h"
#include "daemons/raft/protocol/wire_format.h"
#include "daemons/raft/transport/peer_routes.h"
#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/parse.h"
#include "shared/api/versions.h"
#include "shared/base/log.h"
#include "shared/base/random.h"
#include "shared/base/status.h"
#include "shared/etcd_files/releases.h"
#include "shared/net/account.h"

namespace bulkhead::raft::etcd {
namespace {

using Handler = std::unique_ptr<net::HttpHandler>;

constexpr Duration kPromotionPollPause = std::chrono::milliseconds(10);
constexpr size_t kCallBytesMax = 1 << 10;

Handler Refuse(net::HttpExchange& exchange, int status, std::string_view why) {
  exchange.Respond(status, kTextType, absl::StrCat(ToAbsl(why), "\n"));
  return nullptr;
}

MemberId IdOf(std::string_view hex) { return MemberId{etcd_files::ParseMemberId(hex).value_or(0)}; }

// The link may go first, when its peer is removed.
class Stream : public net::HttpHandler {
 public:
  Stream(const std::shared_ptr<Link>& link, StreamKind kind, net::HttpExchange& exchange)
      : link_(link), kind_(static_cast<size_t>(kind)), exchange_(exchange) {
    if (net::HttpExchange* const old = std::exchange(link->streams[kind_], &exchange))
      old->AbortResponse();
    exchange.account().MarkAsPeer();
    exchange.BeginResponse(200, kProtobufType);
    exchange.Write(IdleFrame(kind));
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() override {
    if (const auto link = link_.lock(); link && link->streams[kind_] == &exchange_)
      link->streams[kind_] = nullptr;
  }

 private:
  const std::weak_ptr<Link> link_;
  const size_t kind_;
  net::HttpExchange& exchange_;
};

class Snapshot : public net::HttpHandler {
 public:
  Snapshot(const std::shared_ptr<Link>& link, uint64_t transfer, net::HttpExchange& exchange)
      : link_(link), download_(exchange, transfer, [this](const PeerMessage& message) {
          if (const auto still = link_.lock()) still->Deliver(message);
        }) {
    exchange.account().MarkAsPeer();
    link->download = &download_;
  }
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  ~Snapshot() override {
    if (const auto link = link_.lock(); link && link->download == &download_)
      link->download = nullptr;
  }

  void OnBody(std::string_view bytes) override { download_.OnBody(bytes); }
  void OnBodyEnd() override { download_.OnBodyEnd(); }

 private:
  const std::weak_ptr<Link> link_;
  Download download_;
};

// A request that is handled once its body is whole.
class WholeRequest : public net::HttpHandler {
 public:
  WholeRequest(net::HttpExchange& exchange, size_t bytes_max)
      : exchange_(exchange), bytes_max_(bytes_max) {}

  void OnBody(std::string_view bytes) override {
    body_ += bytes;
    if (body_.size() > bytes_max_) Refuse(exchange_, 400, "the request is too large");
  }

 protected:
  net::HttpExchange& exchange() const { return exchange_; }
  const std::string& body() const { return body_; }

 private:
  net::HttpExchange& exchange_;
  const size_t bytes_max_;
  std::string body_;
};

// It needs no link, since an etcd that checks before it starts serves nothing yet.
class HashCall : public WholeRequest {
 public:
  HashCall(Node& node, Gateway& gateway, net::HttpExchange& exchange)
      : WholeRequest(exchange, kCallBytesMax),
        node_(node),
        calls_(gateway.hash_calls()),
        token_(RandomId()) {}
  HashCall(const HashCall&) = delete;
  HashCall& operator=(const HashCall&) = delete;
  ~HashCall() override { calls_.Withdraw(token_); }

  void OnBodyEnd() override {
    if (const std::optional<std::string> note = calls_.Begin(token_, exchange(), body()))
      node_.OnPeerMessage(kNoMember, ApplierNote{*note});
  }

 private:
  Node& node_;
  HashCalls& calls_;
  const uint64_t token_;
};

class Post : public WholeRequest {
 public:
  Post(net::HttpExchange& exchange, std::weak_ptr<Link> link, size_t bytes_max)
      : WholeRequest(exchange, bytes_max), link_(std::move(link)) {}

  void OnBodyEnd() override {
    const std::shared_ptr<Link> link = link_.lock();
    link != nullptr ? Handle(*link, body()) : void(Refuse(exchange(), 500, "the caller has left"));
  }

 protected:
  virtual void Handle(Link& link, const std::string& body) = 0;
  std::shared_ptr<Link> link() const { return link_.lock(); }

 private:
  const std::weak_ptr<Link> link_;
};

class OneMessage : public Post {
 public:
  using Post::Post;

 private:
  void Handle(Link& link, const std::string& body) override {
    RaftMessage message;
    if (!ParseMessage(body, message))
      return void(Refuse(exchange(), 400, "the message is malformed"));
    link.Receive(message);
    exchange().Respond(204, kTextType, "");
  }
};

class LeaderCall : public Post {
 public:
  LeaderCall(EventLoop& loop, const Node& node, net::HttpExchange& exchange,
             std::weak_ptr<Link> link, uint64_t number)
      : Post(exchange, std::move(link), kCallBytesMax),
        node_(node),
        number_(number),
        poll_(loop, [this] { AwaitPromotion(); }) {}
  LeaderCall(const LeaderCall&) = delete;
  LeaderCall& operator=(const LeaderCall&) = delete;
  ~LeaderCall() override {
    if (const auto still = link()) still->calls.erase(number_);
  }

 private:
  void Handle(Link& link, const std::string& body) override {
    const std::string& path = exchange().request().path;
    if (const std::optional<std::string> query = LeaseQuery(path, body)) {
      link.calls[number_] = &exchange();
      return link.Deliver(ForwardedCall{kEtcdSession, number_, *query});
    }
    if (!path.starts_with(kPromotionPath) ||
        !absl::SimpleAtoi(path.substr(kPromotionPath.size()), &learner_))
      return void(Refuse(exchange(), 400, "the request is malformed"));
    ipcpb::Admin admin;
    ipcpb::Admin::ChangeMembership& change = *admin.mutable_change_membership();
    change.set_kind(logpb::MembershipChange::PROMOTE);
    change.mutable_member()->set_id(learner_);
    for (const etcd_files::Member& member : node_.ListMembers()) {
      if (!member.name.empty()) change.add_started_ids(member.id);
    }
    link.calls[number_] = &exchange();
    link.translator().Propose(EntryKind::kMembership, number_, admin.SerializeAsString());
    poll_.StartAfter(kPromotionPollPause);
  }

  // Only a refusal comes back as a result.
  void AwaitPromotion() {
    const auto still = link();
    if (still == nullptr || !still->calls.contains(number_)) return;
    if (!node_.log()->membership().IsVoter(MemberId{learner_}))
      return poll_.StartAfter(kPromotionPollPause);
    still->calls.erase(number_);
    ServeMembers(node_, exchange());
  }

  const Node& node_;
  const uint64_t number_;
  uint64_t learner_ = 0;
  Timer poll_;
};

// A member that our log does not list yet may be its leader, and must be answered.
void AdmitGuest(Node& node, const Gateway& gateway, MemberId from,
                const net::HttpRequest& request) {
  peerpb::Hello hello = gateway.own();
  hello.set_to(hello.from());
  hello.set_from(Raw(from));
  hello.clear_peer_urls();
  for (const absl::string_view url :
       absl::StrSplit(ToAbsl(request.Header("x-peerurls").value_or("")), ',', absl::SkipEmpty()))
    hello.add_peer_urls(std::string(url));
  node.OnHello(hello).IgnoreError();
}

// The statuses 403 and 410 make etcd stop for good.
Handler ServeRaft(Node& node, Gateway& gateway, net::HttpExchange& exchange) {
  const net::HttpRequest& request = exchange.request();
  exchange.AddHeader("X-Server-Version", EtcdVersionOf(node.etcd_mode()->minor()));
  exchange.AddHeader("X-Etcd-Cluster-ID", log::Hex(gateway.own().cluster_id()));
  if (request.Header("x-etcd-cluster-id") != log::Hex(gateway.own().cluster_id()))
    return Refuse(exchange, 412, "cluster ID mismatch");
  const bool is_stream = request.path.starts_with(kStreamPath);
  if (is_stream && IdOf(request.Header("x-raft-to").value_or("")) != MemberId{gateway.own().from()})
    return Refuse(exchange, 412, "to field mismatch");
  const MemberId from = IdOf(request.Header("x-server-from").value_or(""));
  if (node.log()->membership().WasRemoved(from) && node.log()->membership_synced())
    return Refuse(exchange, is_stream ? 410 : 403, "removed member");
  const std::shared_ptr<Link> link = gateway.Find(from);
  if (link == nullptr) {
    if (!is_stream) AdmitGuest(node, gateway, from, request);
    return Refuse(exchange, is_stream ? 404 : 500, "error sender not found");
  }
  if (is_stream) {
    const bool is_appends = request.path.substr(kStreamPath.size()).starts_with("msgapp/");
    return std::make_unique<Stream>(link, is_appends ? StreamKind::kAppends : StreamKind::kMessages,
                                    exchange);
  }
  if (request.path == etcd_files::kRaftMessagePath)
    return std::make_unique<OneMessage>(exchange, link, kPeerBatchBytesMax);
  if (!link->up()) return Refuse(exchange, 500, "not connected yet");
  return std::make_unique<Snapshot>(link, gateway.NextNumber(), exchange);
}

// These requests do not say who sends them, so any link to etcd can carry the answer.
Handler ServeLeaderCall(EventLoop& loop, Node& node, Gateway& gateway,
                        net::HttpExchange& exchange) {
  for (const MemberId id : node.log()->membership().members()) {
    if (node.leads() && gateway.IsEtcd(id))
      return std::make_unique<LeaderCall>(loop, node, exchange, gateway.Find(id),
                                          gateway.NextNumber());
  }
  return Refuse(exchange, 500, "not a primary lessor");
}

}  // namespace

Handler ServeRoute(EventLoop& loop, Node& node, Gateway& gateway, net::HttpExchange& exchange) {
  const net::HttpRequest& request = exchange.request();
  const std::string& path = request.path;
  const logpb::EtcdMode* const mode = node.etcd_mode();
  const bool is_raft = path == etcd_files::kRaftMessagePath || path == kSnapshotPath ||
                       path.starts_with(kStreamPath);
  const bool is_call =
      path == kRenewalPath || path == kTimeToLivePath || path.starts_with(kPromotionPath);
  // To etcd, 404 would mean that the lease has ended, and our own version that it may raise the
  // cluster's.
  if (node.log() == nullptr && (is_call || path == "/version"))
    return Refuse(exchange, 503, "the member is starting");
  if (mode != nullptr && !request.Header(kOwnHeader)) {
    if (is_raft) return ServeRaft(node, gateway, exchange);
    if (is_call) return ServeLeaderCall(loop, node, gateway, exchange);
    if (path == kHashPath) {
      if (const std::string own = log::Hex(gateway.own().cluster_id());
          request.Header("x-etcd-cluster-id").value_or(own) != own)
        return Refuse(exchange, 412, "cluster ID mismatch");
      return std::make_unique<HashCall>(node, gateway, exchange);
    }
    if (path == "/version" || path == "/downgrade/enabled") {
      exchange.Respond(200, "application/json",
                       path == "/version" ? etcd_files::PeerVersions::JsonOf(*mode) : "false");
      return nullptr;
    }
  }
  ServePeerRoute(node, exchange);
  return nullptr;
}

}  // namespace bulkhead::raft::etcd
