#include "daemons/raft/dialer.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "daemons/raft/peer_meter.h"
#include "daemons/raft/peer_service.h"
#include "daemons/raft/rpc.h"
#include "shared/base/log.h"
#include "shared/base/url.h"

namespace bulkhead::raft {
namespace {

using std::chrono::milliseconds;

// One write carries about this much, or one larger message.
constexpr size_t kBatchBytes = 1 << 20;
// With this much queued a link has no room. Those who do not ask lose messages past the second.
constexpr size_t kQueueBytesSoftMax = 4 << 20;
constexpr size_t kQueueBytesMax = 64 << 20;

constexpr Duration kRedialDelay = milliseconds(75);
// A TLS attempt is dear to both loops. A peer that comes back dials us, and is then tried at once.
constexpr Duration kSecureRedialDelay = milliseconds(300);
constexpr Duration kDeadAfterMin = milliseconds(2000);
// Pings find a dead connection that carries nothing, as between two followers. Both of these are
// multiples of the time after which a connection counts as dead.
constexpr int kPingSpacing = 3;
// A ping waits behind the entries, so on a slow link it must be given long. The node finds a bulk
// lane that has stalled, and one whose peer is gone is dropped with the control lane.
constexpr int kBulkPatience = 30;
constexpr Duration kComplaintInterval = std::chrono::seconds(30);
constexpr Duration kNewComplaintInterval = std::chrono::seconds(2);
// The wait between looks at something outstanding is a quarter of its age, within these limits.
constexpr Duration kPollMin = milliseconds(1);
constexpr Duration kPollMax = milliseconds(20);
// Otherwise the sockets are looked at in a turn that happens anyway, or at the latest by timer.
constexpr Duration kSweepMin = milliseconds(90);
constexpr Duration kSweepMax = milliseconds(400);

// One lane to one peer.
struct Link {
  bool busy() const { return rpc != nullptr && (!up || rpc->writing()); }

  size_t url = 0;
  std::unique_ptr<Rpc> rpc;
  bool up = false;
  TimePoint busy_since;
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
  std::string complaint;
  TimePoint complained = TimePoint::min();
};

struct Question {
  std::string url;
  absl::StatusOr<std::unique_ptr<Rpc>> rpc;
  TimePoint started;
  TimePoint expires;
};

}  // namespace

class Dialer::Impl {
 public:
  Impl(EventLoop& loop, const Config& config)
      : loop_(loop),
        dead_after_(std::max(kDeadAfterMin, 2 * config.election_timeout)),
        timer_(loop, [] {}) {}
  ~Impl();

  void Connect(const peerpb::Hello& hello, const PeerUrls& peers);
  void Flush(Node& node);

 private:
  friend class Dialer;

  Rpc::Keepalive KeepaliveFor(Lane lane) const {
    return {kPingSpacing * dead_after_, (lane == Lane::kBulk ? kBulkPatience : 1) * dead_after_};
  }
  void Abandon(std::unique_ptr<Rpc> rpc);
  bool TakeEvent();
  void Sweep();
  void Write(Link& link);
  void Tend(Node& node, Id id, Peer& peer, Lane lane);
  void Dial(Id id, Peer& peer, Lane lane);
  void OnFailure(Id id, Peer& peer, Lane lane, const absl::Status& status);
  bool Settle(Node& node, Question& question);
  void ScheduleNextLook();

  EventLoop& loop_;
  const Duration dead_after_;
  grpc::CompletionQueue queue_;
  std::optional<dial::Credentials> credentials_;
  peerpb::Hello hello_;
  std::map<Id, Peer> peers_;
  std::vector<Question> questions_;
  std::vector<std::unique_ptr<Rpc>> abandoned_;  // Cancelled, and waiting for their last events.
  TimePoint swept_;
  TimePoint sweep_due_;
  Timer timer_;  // Only causes a turn.
  TimePoint timer_due_;
};

Dialer::Impl::~Impl() {
  Connect({}, {});
  for (Question& question : questions_) {
    if (question.rpc.ok()) Abandon(*std::move(question.rpc));
  }
  void* tag = nullptr;
  bool ok = false;
  for (const auto& rpc : abandoned_) {
    while (!rpc->ended() && queue_.Next(&tag, &ok)) Rpc::Complete(tag, ok);
  }
  queue_.Shutdown();
  while (queue_.Next(&tag, &ok)) {
  }
}

void Dialer::Impl::Connect(const peerpb::Hello& hello, const PeerUrls& peers) {
  hello_ = hello;
  for (auto& [id, peer] : peers_) {
    if (peers.contains(id)) continue;
    if (peer.link(Lane::kControl).up) PeerMeter::Of(id).OnLinkChanged(hello_.from(), false);
    for (Link& link : peer.links) Abandon(std::move(link.rpc));
  }
  std::erase_if(peers_, [&](const auto& each) { return !peers.contains(each.first); });
  for (const auto& [id, urls] : peers) {
    Peer& peer = peers_[id];
    for (Link& link : peer.links) {
      if (link.rpc == nullptr || peer.urls.empty()) continue;
      const auto same = std::find(urls.begin(), urls.end(), peer.urls[link.url % peer.urls.size()]);
      link.url = same - urls.begin();
      if (same == urls.end()) link.rpc->Cancel();
    }
    peer.urls = urls;
  }
}

void Dialer::Impl::Abandon(std::unique_ptr<Rpc> rpc) {
  if (rpc == nullptr) return;
  rpc->Cancel();
  abandoned_.push_back(std::move(rpc));
}

// With no event waiting, gRPC serves at most one ready socket before it gives up.
bool Dialer::Impl::TakeEvent() {
  void* tag = nullptr;
  bool ok = false;
  if (queue_.AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC)) !=
      grpc::CompletionQueue::GOT_EVENT) {
    return false;
  }
  Rpc::Complete(tag, ok);
  return true;
}

void Dialer::Impl::Sweep() {
  swept_ = loop_.now();
  for (size_t tries = 2 * peers_.size() + questions_.size() + abandoned_.size(); tries > 0;) {
    if (!TakeEvent()) --tries;
  }
}

void Dialer::Impl::Write(Link& link) {
  while (link.up && link.rpc != nullptr && !link.batches.empty() && link.rpc->open() &&
         !link.rpc->writing()) {
    std::string& batch = link.batches.front();
    link.rpc->Write(batch);
    link.busy_since = loop_.now();
    const bool was_full = link.queued_bytes >= kQueueBytesSoftMax;
    link.queued_bytes -= batch.size();
    if (was_full) loop_.StayAwake();
    batch.clear();
    if (batch.capacity() <= 2 * kBatchBytes) link.spare = std::move(batch);
    link.batches.pop_front();
    while (link.rpc->writing() && TakeEvent()) {
    }
    // It may only be waiting for a window update that nobody has read.
    if (link.rpc->writing()) Sweep();
  }
}

void Dialer::Impl::Flush(Node& node) {
  const auto write_all = [&] {
    for (auto& [id, peer] : peers_) {
      for (Link& link : peer.links) Write(link);
    }
  };
  write_all();
  if (loop_.now() >= sweep_due_) {
    Sweep();
    write_all();
  }
  for (auto& [id, peer] : peers_) {
    Tend(node, id, peer, Lane::kControl);
    Tend(node, id, peer, Lane::kBulk);
  }
  std::erase_if(questions_, [&](Question& question) { return Settle(node, question); });
  std::erase_if(abandoned_, [](const auto& rpc) { return rpc->ended(); });
  ScheduleNextLook();
}

void Dialer::Impl::Tend(Node& node, Id id, Peer& peer, Lane lane) {
  Link& link = peer.link(lane);
  const bool up = link.rpc != nullptr && link.rpc->open() && link.rpc->answer().has_value();
  if (up != link.up) {
    link.up = up;
    link.busy_since = loop_.now();
    link.batches.clear();
    link.queued_bytes = 0;
    if (lane == Lane::kControl) {
      PeerMeter::Of(id).OnLinkChanged(hello_.from(), up);
      log::Info(up ? "connected to a peer" : "lost the connection to a peer",
                {{"member-id", log::Hex(id)}});
      if (Link& bulk = peer.link(Lane::kBulk); !up && bulk.up) Abandon(std::move(bulk.rpc));
    }
    node.OnLinkChanged(id, lane, up);
    loop_.StayAwake();
  }
  if (up) return;
  if (link.rpc != nullptr && link.rpc->ended()) {
    if (!link.rpc->answer()) OnFailure(id, peer, lane, link.rpc->status());
    link.rpc.reset();
  } else if (link.rpc != nullptr && loop_.now() - link.busy_since > dead_after_) {
    OnFailure(id, peer, lane, absl::DeadlineExceededError("no answer"));
    Abandon(std::move(link.rpc));
  }
  if (link.rpc == nullptr && loop_.now() >= link.redial_due) Dial(id, peer, lane);
}

void Dialer::Impl::Dial(Id id, Peer& peer, Lane lane) {
  Link& link = peer.link(lane);
  link.busy_since = loop_.now();
  link.redial_due = loop_.now() + kRedialDelay;
  if (peer.urls.empty()) return;
  peerpb::Batch batch;
  *batch.mutable_hello() = hello_;
  batch.mutable_hello()->set_to(id);
  batch.mutable_hello()->set_bulk(lane == Lane::kBulk);
  const std::string& url = peer.urls[link.url % peer.urls.size()];
  if (Url::Parse(url).value_or(Url()).is_secure()) {
    link.redial_due = loop_.now() + kSecureRedialDelay;
  }
  auto rpc = Rpc::Start(queue_, credentials_, url, kStreamMethod, batch.SerializeAsString(),
                        KeepaliveFor(lane));
  if (!rpc.ok()) return OnFailure(id, peer, lane, rpc.status());
  link.rpc = *std::move(rpc);
}

void Dialer::Impl::OnFailure(Id id, Peer& peer, Lane lane, const absl::Status& status) {
  Link& link = peer.link(lane);
  if (peer.urls.empty()) return;
  // A peer that was down and is now refused must not wait long to be reported.
  const bool is_new = status.message() != peer.complaint;
  if (loop_.now() >= peer.complained + (is_new ? kNewComplaintInterval : kComplaintInterval)) {
    peer.complained = loop_.now();
    peer.complaint = std::string(status.message());
    log::Warn("cannot reach a peer", {{"member-id", log::Hex(id)},
                                      {"url", peer.urls[link.url % peer.urls.size()]},
                                      {"error", status}});
  }
  // The delay comes only after every URL has been tried.
  if (++link.url % peer.urls.size() != 0) link.redial_due = loop_.now();
}

bool Dialer::Impl::Settle(Node& node, Question& question) {
  absl::StatusOr<peerpb::Description> answer = absl::DeadlineExceededError("no answer");
  if (!question.rpc.ok()) {
    answer = question.rpc.status();
  } else if (const Rpc& rpc = **question.rpc; rpc.answer()) {
    if (!answer.emplace().ParseFromString(*rpc.answer())) {
      answer = absl::DataLossError("a malformed answer");
    }
  } else if (rpc.ended()) {
    answer = rpc.status();
  } else if (loop_.now() < question.expires) {
    return false;
  }
  if (question.rpc.ok()) Abandon(*std::move(question.rpc));
  node.OnDescription(question.url, answer);
  loop_.StayAwake();
  return true;
}

void Dialer::Impl::ScheduleNextLook() {
  const TimePoint now = loop_.now();
  TimePoint look = TimePoint::max();
  TimePoint redial = TimePoint::max();
  const auto outstanding = [&](TimePoint since) {
    look =
        std::min(look, std::max(swept_, since) + std::clamp((now - since) / 4, kPollMin, kPollMax));
  };
  for (const auto& [id, peer] : peers_) {
    for (const Link& link : peer.links) {
      if (link.busy()) outstanding(link.busy_since);
      if (link.rpc == nullptr) redial = std::min(redial, link.redial_due);
    }
  }
  for (const Question& question : questions_) outstanding(question.started);
  sweep_due_ = std::min(look, swept_ + kSweepMin);
  const bool idle = peers_.empty() && abandoned_.empty();
  const TimePoint due = std::min({look, redial, idle ? TimePoint::max() : swept_ + kSweepMax});
  if (due == TimePoint::max()) return timer_.Cancel();
  if (due != timer_due_ || !timer_.running()) timer_.StartAt(timer_due_ = due);
}

Dialer::Dialer(EventLoop& loop, const Config& config)
    : impl_(std::make_unique<Impl>(loop, config)) {}

Dialer::~Dialer() = default;

void Dialer::Send(Id to, const Message& message) {
  const auto found = impl_->peers_.find(to);
  if (found == impl_->peers_.end()) return;
  Link& link = found->second.link(LaneOf(message.kind));
  PeerMeter& meter = PeerMeter::Of(to);
  if (!link.up || link.rpc == nullptr) return meter.send_failures.Add();
  if (link.queued_bytes >= kQueueBytesMax) {
    if (IsBarrier(message.kind)) link.rpc->Cancel();
    return meter.send_failures.Add();
  }
  if (link.batches.empty() || link.batches.back().size() >= kBatchBytes) {
    link.batches.push_back(std::exchange(link.spare, {}));
  }
  std::string& batch = link.batches.back();
  const size_t before = batch.size();
  AppendToBatch(batch, meter.Stamp(message, impl_->loop_.now()));
  meter.sent_bytes.Add(batch.size() - before);
  link.queued_bytes += batch.size() - before;
  link.sent_bytes += batch.size() - before;
}

bool Dialer::HasRoom(Id to) const {
  const auto found = impl_->peers_.find(to);
  if (found == impl_->peers_.end()) return false;
  const Link& link = found->second.link(Lane::kBulk);
  return link.up && link.queued_bytes < kQueueBytesSoftMax;
}

void Dialer::Connect(const peerpb::Hello& hello, const PeerUrls& peers) {
  impl_->Connect(hello, peers);
}

uint64_t Dialer::BulkBytesSent(Id peer) const {
  const auto found = impl_->peers_.find(peer);
  return found == impl_->peers_.end() ? 0 : found->second.link(Lane::kBulk).sent_bytes;
}

void Dialer::Redial(Id peer) {
  const auto found = impl_->peers_.find(peer);
  if (found == impl_->peers_.end()) return;
  Link& link = found->second.link(Lane::kBulk);
  impl_->Abandon(std::move(link.rpc));
  ++link.url;  // Another URL may take another path.
}

void Dialer::Describe(const std::string& url, Duration timeout) {
  const TimePoint now = impl_->loop_.now();
  impl_->questions_.push_back({url,
                               Rpc::Start(impl_->queue_, impl_->credentials_, url, kDescribeMethod,
                                          {}, impl_->KeepaliveFor(Lane::kControl)),
                               now, now + timeout});
}

void Dialer::UseCredentials(dial::Credentials credentials) {
  for (auto& [id, peer] : impl_->peers_) {
    for (Link& link : peer.links) {
      if (link.rpc == nullptr) continue;
      // One that has not answered yet may have been judged by the old list.
      const std::string chain = link.rpc->PeerChain();
      if (!link.rpc->answer() || (!chain.empty() && !credentials.Recheck(chain).ok())) {
        link.rpc->Cancel();
      }
    }
  }
  impl_->credentials_ = std::move(credentials);
  impl_->loop_.StayAwake();
}

void Dialer::Flush(Node& node) { impl_->Flush(node); }

void Dialer::Recheck(Id peer) {
  impl_->sweep_due_ = {};
  if (const auto found = impl_->peers_.find(peer); found != impl_->peers_.end()) {
    for (Link& link : found->second.links) link.redial_due = {};
  }
}

}  // namespace bulkhead::raft
