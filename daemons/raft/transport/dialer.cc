#include "daemons/raft/transport/dialer.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "daemons/raft/dial/client_call.h"
#include "daemons/raft/dial/source_address.h"
#include "daemons/raft/transport/peer_meter.h"
#include "daemons/raft/transport/peer_service.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/base/url.h"

namespace bulkhead::raft {
namespace {

using std::chrono::milliseconds;

// One write carries about this much, or one larger message.
constexpr size_t kBatchBytes = 1 << 20;
// With the first amount queued, HasRoom is false. With the second, messages are dropped.
constexpr size_t kQueueBytesSoftMax = 4 << 20;
constexpr size_t kQueueBytesMax = 64 << 20;

constexpr Duration kRedialDelay = milliseconds(75);
// A TLS handshake costs both ends much CPU. A peer that comes back dials us, and is then tried at
// once.
constexpr Duration kSecureRedialDelay = milliseconds(300);
constexpr Duration kDeadAfterMin = milliseconds(2000);
// Pings find a dead connection that carries nothing, as between two followers. Both of these are
// multiples of the time after which a connection counts as dead.
constexpr int kPingSpacing = 3;
// A ping waits behind the entries, so on a slow link it must be given long. The node finds a bulk
// lane that has stalled, and one whose peer is gone is dropped with the control lane.
constexpr int kBulkPatience = 30;
constexpr Duration kWarningInterval = std::chrono::seconds(30);
constexpr Duration kNewErrorWarningInterval = std::chrono::seconds(2);
// In etcd mode, a peer has this many failures in which to turn out to be etcd.
constexpr size_t kQuietFailures = 4;

// One lane to one peer.
struct Link {
  size_t url = 0;  // Modulo their number. It grows with each failure.
  std::unique_ptr<ClientCall> call;
  bool up = false;
  TimePoint redial_due;
  std::deque<std::string> batches;
  size_t queued_bytes = 0;
  uint64_t sent_bytes = 0;  // Over all its connections.
  std::string spare;        // An empty buffer that keeps its capacity.
};

struct Peer {
  Link& link(Lane lane) { return links[static_cast<size_t>(lane)]; }

  std::vector<std::string> urls;
  std::array<Link, 2> links;
  std::string last_error;
  TimePoint last_warning = TimePoint::min();
};

struct DescribeCall {
  std::string url;
  absl::StatusOr<std::unique_ptr<ClientCall>> call;
  TimePoint expires;
};

std::string NameOf(const Node& node, MemberId id) {
  for (const etcd_files::Member& member : node.ListMembers()) {
    if (member.id == Raw(id)) return member.name;
  }
  return {};
}

}  // namespace

class Dialer::Impl {
 public:
  Impl(EventLoop& loop, const Config& config, net::Resolver::LookUp look_up)
      : loop_(loop),
        dead_after_(std::max(kDeadAfterMin, 2 * config.election_timeout)),
        source_(SourceAddress(config)),
        resolver_(loop, std::move(look_up)),
        timer_(loop, [] {}) {}

  void Connect(const peerpb::Hello& hello, const PeerUrls& peers);
  void Flush(Node& node);

 private:
  friend class Dialer;

  // `round` counts the earlier tries of this URL.
  absl::StatusOr<std::unique_ptr<ClientCall>> Call(const std::string& url, size_t round, Lane lane,
                                                   const char* method, std::string first);
  void Write(Link& link);
  void UpdateLink(Node& node, MemberId id, Peer& peer, Lane lane);
  void OnLinkChanged(Node& node, MemberId id, Peer& peer, Lane lane);
  void Dial(const Node& node, MemberId id, Peer& peer, Lane lane);
  void OnFailure(const Node& node, MemberId id, Peer& peer, Lane lane, const absl::Status& status);
  bool FinishDescribe(Node& node, DescribeCall& describe);
  void ScheduleTimer();

  EventLoop& loop_;
  const Duration dead_after_;
  const std::optional<net::IpAddress> source_;
  net::Resolver resolver_;
  std::optional<TlsClientContext> tls_;
  peerpb::Hello hello_;
  std::map<MemberId, Peer> peers_;
  std::vector<DescribeCall> describe_calls_;
  std::map<std::string, size_t> times_asked_;  // By URL, of which the flags give a fixed list.
  Timer timer_;                                // Only causes a turn.
  TimePoint timer_due_;
};

void Dialer::Impl::Connect(const peerpb::Hello& hello, const PeerUrls& peers) {
  hello_ = hello;
  for (auto& [id, peer] : peers_) {
    if (peers.contains(id)) continue;
    if (peer.link(Lane::kControl).up)
      PeerMeter::Of(id).OnLinkChanged(MemberId{hello_.from()}, false);
  }
  std::erase_if(peers_, [&](const auto& each) { return !peers.contains(each.first); });
  for (const auto& [id, urls] : peers) {
    Peer& peer = peers_[id];
    for (Link& link : peer.links) {
      if (link.call == nullptr || urls == peer.urls) continue;
      const auto same = std::find(urls.begin(), urls.end(), peer.urls[link.url % peer.urls.size()]);
      link.url = same - urls.begin();
      if (same == urls.end()) link.call.reset();
    }
    peer.urls = urls;
  }
}

absl::StatusOr<std::unique_ptr<ClientCall>> Dialer::Impl::Call(const std::string& url, size_t round,
                                                               Lane lane, const char* method,
                                                               std::string first) {
  const absl::StatusOr<Url> parsed = Url::Parse(url);
  RETURN_IF_ERROR(parsed.status());
  if (parsed->is_secure() && !tls_) {
    return absl::FailedPreconditionError(
        "dialling a peer over TLS needs --peer-trusted-ca-file, --peer-cert-file or "
        "--peer-auto-tls");
  }
  const CallOptions options{
      .connect = {.timeout = dead_after_, .source = source_, .first_address = round},
      .tls = parsed->is_secure() ? &*tls_ : nullptr,
      .keepalive_interval = kPingSpacing * dead_after_,
      .keepalive_timeout = (lane == Lane::kBulk ? kBulkPatience : 1) * dead_after_};
  return std::make_unique<ClientCall>(loop_, resolver_, *parsed, options, method, std::move(first));
}

void Dialer::Impl::Write(Link& link) {
  while (!link.batches.empty() && link.call != nullptr && link.call->writable()) {
    std::string& batch = link.batches.front();
    if (link.queued_bytes >= kQueueBytesSoftMax) loop_.StayAwake();  // There may be room now.
    link.queued_bytes -= batch.size();
    link.call->Write(batch);
    link.spare = std::move(batch);
    link.batches.pop_front();
  }
}

void Dialer::Impl::Flush(Node& node) {
  for (auto& [id, peer] : peers_) {
    for (Link& link : peer.links) Write(link);
  }
  for (auto& [id, peer] : peers_) {
    UpdateLink(node, id, peer, Lane::kControl);
    UpdateLink(node, id, peer, Lane::kBulk);
  }
  std::erase_if(describe_calls_,
                [&](DescribeCall& describe) { return FinishDescribe(node, describe); });
  ScheduleTimer();
}

void Dialer::Impl::UpdateLink(Node& node, MemberId id, Peer& peer, Lane lane) {
  Link& link = peer.link(lane);
  const bool up = link.call != nullptr && !link.call->ended() && link.call->answer().has_value();
  if (std::exchange(link.up, up) != up) OnLinkChanged(node, id, peer, lane);
  if (up) return;
  if (link.call != nullptr && link.call->ended()) {
    if (!link.call->answer()) OnFailure(node, id, peer, lane, link.call->Problem());
    link.call.reset();
  }
  if (link.call == nullptr && loop_.now() >= link.redial_due) Dial(node, id, peer, lane);
}

void Dialer::Impl::OnLinkChanged(Node& node, MemberId id, Peer& peer, Lane lane) {
  Link& link = peer.link(lane);
  link.batches.clear();
  link.queued_bytes = 0;
  if (lane == Lane::kControl) {
    PeerMeter::Of(id).OnLinkChanged(MemberId{hello_.from()}, link.up);
    const std::string name = NameOf(node, id);
    if (link.up) {
      log::Info("connected to a peer", {{"member-id", Hex(id)}, {"member-name", name}});
    } else {
      const absl::Status cause = link.call == nullptr
                                     ? absl::CancelledError("this member closed the connection")
                                     : link.call->Problem();
      log::Info("lost the connection to a peer",
                {{"member-id", Hex(id)}, {"member-name", name}, {"error", cause}});
      if (Link& bulk = peer.link(Lane::kBulk); bulk.up) bulk.call.reset();
    }
  }
  node.OnLinkChanged(id, lane, link.up);
  loop_.StayAwake();
}

void Dialer::Impl::Dial(const Node& node, MemberId id, Peer& peer, Lane lane) {
  Link& link = peer.link(lane);
  link.redial_due = loop_.now() + kRedialDelay;
  if (peer.urls.empty()) return;
  peerpb::Batch batch;
  *batch.mutable_hello() = hello_;
  batch.mutable_hello()->set_to(Raw(id));
  batch.mutable_hello()->set_bulk(lane == Lane::kBulk);
  const std::string& url = peer.urls[link.url % peer.urls.size()];
  if (Url::Parse(url).value_or(Url()).is_secure()) {
    link.redial_due = loop_.now() + kSecureRedialDelay;
  }
  auto call =
      Call(url, link.url / peer.urls.size(), lane, kStreamMethod, batch.SerializeAsString());
  if (!call.ok()) return OnFailure(node, id, peer, lane, call.status());
  link.call = *std::move(call);
}

void Dialer::Impl::OnFailure(const Node& node, MemberId id, Peer& peer, Lane lane,
                             const absl::Status& status) {
  Link& link = peer.link(lane);
  if (peer.urls.empty()) return;
  // A peer that was down and is now refused must not wait long to be reported.
  const bool is_new = status.message() != peer.last_error;
  const bool may_be_etcd = node.etcd_mode() != nullptr && link.url < kQuietFailures;
  if (!may_be_etcd &&
      loop_.now() >= peer.last_warning + (is_new ? kNewErrorWarningInterval : kWarningInterval)) {
    peer.last_warning = loop_.now();
    peer.last_error = std::string(status.message());
    log::Warn("cannot reach a peer", {{"member-id", Hex(id)},
                                      {"member-name", NameOf(node, id)},
                                      {"url", peer.urls[link.url % peer.urls.size()]},
                                      {"error", status}});
    // etcd 3.5 serves gRPC on its peer port, and later releases do not.
    if (node.etcd_mode() == nullptr &&
        (absl::IsUnimplemented(status) || absl::StrContains(status.message(), "HTTP/1"))) {
      log::Warn("that peer may be etcd, but this member is not in etcd mode",
                {{"remedy",
                  "if this member has never served, empty or restore its data directory again, and "
                  "start it while etcd runs"}});
    }
  }
  // The delay comes only after every URL has been tried.
  if (++link.url % peer.urls.size() != 0) link.redial_due = loop_.now();
}

bool Dialer::Impl::FinishDescribe(Node& node, DescribeCall& describe) {
  absl::StatusOr<peerpb::Description> answer;
  if (!describe.call.ok()) {
    answer = describe.call.status();
  } else if (const ClientCall& call = **describe.call; call.answer()) {
    if (!answer.emplace().ParseFromString(*call.answer())) {
      answer = absl::DataLossError("a malformed answer");
    }
  } else if (call.ended() || loop_.now() >= describe.expires) {
    answer = call.Problem();
  } else {
    return false;
  }
  node.OnDescription(describe.url, answer);
  loop_.StayAwake();
  return true;
}

void Dialer::Impl::ScheduleTimer() {
  TimePoint due = TimePoint::max();
  for (const auto& [id, peer] : peers_) {
    for (const Link& link : peer.links) {
      if (link.call == nullptr) due = std::min(due, link.redial_due);
    }
  }
  for (const DescribeCall& describe : describe_calls_) due = std::min(due, describe.expires);
  if (due == TimePoint::max()) return timer_.Cancel();
  if (due != timer_due_ || !timer_.running()) timer_.StartAt(timer_due_ = due);
}

Dialer::Dialer(EventLoop& loop, const Config& config, net::Resolver::LookUp look_up)
    : impl_(std::make_unique<Impl>(loop, config, std::move(look_up))) {}

Dialer::~Dialer() = default;

void Dialer::Send(MemberId to, const PeerMessage& message) {
  const auto found = impl_->peers_.find(to);
  if (found == impl_->peers_.end()) return;
  const WireMessage encoded = ToWire(message);
  Link& link = found->second.link(LaneOf(encoded.kind));
  PeerMeter& meter = PeerMeter::Of(to);
  if (!link.up || link.call == nullptr) return meter.send_failures.Add();
  if (link.queued_bytes >= kQueueBytesMax) {
    if (IsBarrier(encoded.kind)) link.call.reset();
    return meter.send_failures.Add();
  }
  if (link.batches.empty() || link.batches.back().size() >= kBatchBytes) {
    link.batches.push_back(std::exchange(link.spare, {}));
  }
  std::string& batch = link.batches.back();
  const size_t before = batch.size();
  AppendToBatch(batch, meter.Stamp(encoded, impl_->loop_.now()));
  meter.sent_bytes.Add(batch.size() - before);
  link.queued_bytes += batch.size() - before;
  link.sent_bytes += batch.size() - before;
}

bool Dialer::HasRoom(MemberId to) const {
  const auto found = impl_->peers_.find(to);
  if (found == impl_->peers_.end()) return false;
  const Link& link = found->second.link(Lane::kBulk);
  return link.up && link.queued_bytes < kQueueBytesSoftMax;
}

bool Dialer::IsUp(MemberId peer) const {
  const auto found = impl_->peers_.find(peer);
  return found != impl_->peers_.end() && found->second.link(Lane::kControl).up;
}

void Dialer::Connect(const peerpb::Hello& hello, const PeerUrls& peers) {
  impl_->Connect(hello, peers);
}

uint64_t Dialer::BulkBytesSent(MemberId peer) const {
  const auto found = impl_->peers_.find(peer);
  return found == impl_->peers_.end() ? 0 : found->second.link(Lane::kBulk).sent_bytes;
}

void Dialer::Redial(MemberId peer) {
  const auto found = impl_->peers_.find(peer);
  if (found == impl_->peers_.end()) return;
  Link& link = found->second.link(Lane::kBulk);
  link.call.reset();
  ++link.url;  // Another URL may take another path.
}

void Dialer::Describe(const std::string& url, Duration timeout) {
  impl_->describe_calls_.push_back(
      {url, impl_->Call(url, impl_->times_asked_[url]++, Lane::kControl, kDescribeMethod, {}),
       impl_->loop_.now() + timeout});
}

void Dialer::UseTls(TlsClientContext context) {
  for (auto& [id, peer] : impl_->peers_) {
    for (Link& link : peer.links) {
      if (link.call != nullptr && !link.call->IsTrustedBy(context)) link.call.reset();
    }
  }
  impl_->tls_ = std::move(context);
  impl_->loop_.StayAwake();
}

void Dialer::Flush(Node& node) { impl_->Flush(node); }

void Dialer::Recheck(MemberId peer) {
  if (const auto found = impl_->peers_.find(peer); found != impl_->peers_.end()) {
    for (Link& link : found->second.links) link.redial_due = {};
  }
}

}  // namespace bulkhead::raft
