#include "tests/sim/raft_process.h"

#include "tests/sim/cluster.h"

namespace bulkhead::sim {
namespace {

using raft::Kind;
using raft::Lane;

constexpr Duration kNoticeDelayMax = std::chrono::milliseconds(20);
constexpr Duration kDialDelayMax = std::chrono::milliseconds(100);
constexpr Duration kKeepaliveTime = std::chrono::seconds(8);
constexpr size_t kSmallBytesMax = 1400;

uint64_t CountOf(const std::map<MemberId, uint64_t>& counts, MemberId id) {
  const auto found = counts.find(id);
  return found == counts.end() ? 0 : found->second;
}

}  // namespace

RaftProcess::RaftProcess(Cluster& cluster, Machine& machine)
    : Process(cluster.simulator(), ipc::Component::kRaft),
      cluster_(cluster),
      machine_(machine),
      config_(machine.config),
      times_emptied_(machine.times_emptied) {
  node_.emplace(config_, static_cast<Host&>(*this), static_cast<Network&>(*this),
                simulator().Random());
}

void RaftProcess::Leave() {
  Post([this] { node_->Leave(); });
}

void RaftProcess::Inject(MemberId from, const raft::PeerMessage& message) {
  Post([this, from, message] { node_->OnPeerMessage(from, message); });
}

void RaftProcess::SetDiverged(bool diverged) {
  Post([this, header = ipc::Diverged{diverged}] {
    node_->OnMessage({ipc::Component::kApply, 0},
                     {header.kType, {reinterpret_cast<const char*>(&header), sizeof header}, {}});
  });
}

void RaftProcess::TakeTurn() {
  try {
    Receive();
    node_->OnTurnEnd();
  } catch (const Exit&) {
    return machine_.Kill();
  }
  Publish();
  if (node_->leads()) cluster_.checker().OnLeader(hello_.from(), *node_->log());
  const TimePoint deadline = node_->NextDeadline();
  cluster_.checker().Expect(deadline > Now(), "a node does not spin");
  WakeAt(deadline);
}

void RaftProcess::OnKilled() {
  node_.reset();
  for (const auto& [key, stream] : outgoing_) Break(*stream);
  for (const auto& [key, stream] : incoming_) Break(*stream);
}

void RaftProcess::HandedOver() { machine_.handed_over = true; }

void RaftProcess::Fail(const absl::Status& reason) {
  machine_.failure = reason;
  throw Exit();
}

void RaftProcess::Retire(const absl::Status& /*reason*/) {
  simulator().Count("member retired");
  machine_.retired = true;
  throw Exit();
}

// ---- Connections ----

RaftProcess* RaftProcess::Reach(const std::string& url) const {
  const Machine* other = cluster_.Find(url);
  if (other == nullptr || !machine_.CanSendTo(*other) || !other->CanSendTo(machine_))
    return nullptr;
  return other->raft() == nullptr || other->raft()->paused() ? nullptr : other->raft();
}

void RaftProcess::Connect(const peerpb::Hello& hello, const raft::PeerUrls& peers) {
  hello_ = hello;
  peers_ = peers;
  std::erase_if(outgoing_, [&](const auto& each) {
    if (peers.contains(each.first.first)) return false;
    Break(*each.second);
    return true;
  });
  if (outgoing_.size() < 2 * peers_.size()) DialSoon();
}

void RaftProcess::Break(Stream& stream) {
  if (std::exchange(stream.broken, true)) return;
  for (RaftProcess* end : {stream.caller, stream.receiver}) {
    const bool late = simulator().Chance(cluster_.weather.straggling);
    end->After(simulator().UpTo(late ? 2 * config_.election_timeout : kNoticeDelayMax),
               [end] { end->CloseBrokenStreams(); });
  }
}

void RaftProcess::CloseBrokenStreams() {
  std::erase_if(incoming_, [&](const auto& each) {
    if (each.second->broken) node_->OnStreamClosed(each.first.first, each.first.second);
    return each.second->broken;
  });
  std::erase_if(outgoing_, [&](const auto& each) {
    if (each.second->broken) node_->OnLinkChanged(each.first.first, each.first.second, false);
    return each.second->broken;
  });
  DialSoon();
}

void RaftProcess::DialSoon() {
  if (std::exchange(dialing_, true)) return;
  simulator().After(simulator().UpTo(kDialDelayMax / 4), [this] { DialMissing(); });
}

void RaftProcess::DialMissing() {
  if (!alive()) return;
  dialing_ = paused();
  for (const auto& [id, urls] : peers_) {
    for (const Lane lane : {Lane::kControl, Lane::kBulk}) {
      if (paused() || outgoing_.contains({id, lane})) continue;
      dialing_ |= !Dial(id, lane, urls[simulator().Below(urls.size())]);
    }
  }
  if (!dialing_) return;
  simulator().After(kDialDelayMax - simulator().UpTo(kDialDelayMax / 2), [this] { DialMissing(); });
}

bool RaftProcess::Dial(MemberId id, Lane lane, const std::string& url) {
  RaftProcess* receiver = Reach(url);
  if (receiver == nullptr) return false;
  hello_.set_to(Raw(id));
  hello_.set_bulk(lane == Lane::kBulk);
  if (const absl::Status status = receiver->node_->OnHello(hello_); !status.ok()) {
    if (absl::IsFailedPrecondition(status) && times_emptied_ > 0) {
      simulator().Count("emptied member refused");
    }
    return false;
  }
  outgoing_[{id, lane}] = receiver->incoming_[{MemberId{hello_.from()}, lane}] =
      std::make_shared<Stream>(Stream{this, receiver});
  receiver->Wake();
  node_->OnLinkChanged(id, lane, true);
  Wake();
  return true;
}

void RaftProcess::Describe(const std::string& url, Duration timeout) {
  After(simulator().UpTo(timeout / 50), [this, url] {
    if (const RaftProcess* other = Reach(url)) {
      node_->OnDescription(url, other->node_->Describe());
    } else {
      node_->OnDescription(url, absl::UnavailableError("connection refused"));
    }
  });
}

// ---- Messages ----

uint64_t RaftProcess::BulkBytesSent(MemberId peer) const { return CountOf(bulk_bytes_sent_, peer); }

uint64_t RaftProcess::BulkBytesReceived(MemberId peer) const {
  return CountOf(bulk_bytes_received_, peer);
}

void RaftProcess::Redial(MemberId peer) {
  const auto found = outgoing_.find({peer, Lane::kBulk});
  if (found == outgoing_.end()) return;
  if (found->second->stalled) simulator().Count("stalled lane dialled again");
  Break(*found->second);
}

void RaftProcess::Send(MemberId to, const raft::PeerMessage& typed) {
  const raft::WireMessage message = raft::ToWire(typed);
  CheckPromise(to, message);
  if (message.kind == Kind::kResignation) simulator().Count("leader resigned");
  const Lane lane = raft::LaneOf(message.kind);
  const auto found = outgoing_.find({to, lane});
  if (found == outgoing_.end()) return;
  std::string batch;
  raft::AppendToBatch(batch, message);
  if (lane == Lane::kBulk) bulk_bytes_sent_[to] += batch.size();
  Stream& stream = *found->second;
  if (stream.broken || !FitsPath(found->second, lane, batch.size())) return;
  const bool is_barrier = raft::IsBarrier(message.kind);
  if (!PassesFaults(stream)) {
    if (is_barrier) stream.barrier = std::move(batch);  // It holds all that an earlier one did.
    return;
  }
  ++cluster_.messages_sent[message.kind];
  if (message.kind == Kind::kTimeoutNow) simulator().Count("leadership handed over");
  simulator().Trace(batch);
  if (!stream.barrier.empty()) {
    Transmit(stream, to, std::exchange(stream.barrier, {}), /*may_straggle=*/false);
  }
  Transmit(stream, to, batch, /*may_straggle=*/!is_barrier);
  if (!simulator().Chance(cluster_.weather.duplication)) return;
  simulator().Count("message duplicated");
  Transmit(stream, to, batch, /*may_straggle=*/true);
}

// Keepalive pings end a stalled control lane. A bulk lane is left for the node to notice.
bool RaftProcess::FitsPath(const std::shared_ptr<Stream>& stream, Lane lane, size_t bytes) {
  if (!stream->stalled && bytes > kSmallBytesMax &&
      machine_.sends_only_small_to.contains(&stream->receiver->machine_)) {
    simulator().Count("connection stalled at a large message");
    stream->stalled = true;
    if (lane == Lane::kControl) After(kKeepaliveTime, [this, stream] { Break(*stream); });
  }
  return !stream->stalled;
}

bool RaftProcess::PassesFaults(Stream& stream) {
  const Machine& receiver = stream.receiver->machine_;
  const Weather& weather = cluster_.weather;
  if (!machine_.CanSendTo(receiver)) {
    if (receiver.CanSendTo(machine_)) simulator().Count("message lost to a one-way partition");
    if (simulator().Chance(weather.notice_partition)) Break(stream);
    return false;
  }
  if (simulator().Chance(weather.reset)) {
    simulator().Count("connection reset");
    Break(stream);
    return false;
  }
  if (!simulator().Chance(weather.loss)) return true;
  simulator().Count("message lost");
  return false;
}

void RaftProcess::Transmit(Stream& stream, MemberId to, const std::string& batch,
                           bool may_straggle) {
  TimePoint arrival =
      std::max(Now() + simulator().UpTo(cluster_.weather.latency), stream.last_arrival);
  if (may_straggle && simulator().Chance(cluster_.weather.straggling)) {
    simulator().Count("message overtaken");
    arrival += simulator().UpTo(simulator().UpTo(3 * config_.election_timeout));
  } else {
    stream.last_arrival = arrival;
  }
  // It reaches whichever process runs there by then, on the same data.
  Machine& machine = stream.receiver->machine_;
  simulator().At(arrival, [&machine, emptied = stream.receiver->times_emptied_,
                           from = MemberId{hello_.from()}, to, bytes = batch]() mutable {
    RaftProcess* process = machine.raft();
    if (process == nullptr || machine.times_emptied != emptied) return;
    process->Post([=, bytes = std::move(bytes)] { process->Deliver(from, to, bytes); });
  });
}

void RaftProcess::Deliver(MemberId from, MemberId to, std::string_view batch) {
  if (hello_.from() != Raw(to)) return;
  const size_t bytes = batch.size();
  raft::WireMessage message;
  cluster_.checker().Expect(raft::TakeFromBatch(batch, message) && batch.empty(),
                            "a message survives encoding");
  if (raft::LaneOf(message.kind) == Lane::kBulk) bulk_bytes_received_[from] += bytes;
  node_->OnPeerMessage(from, raft::FromWire(message));
}

void RaftProcess::CheckPromise(MemberId to, const raft::WireMessage& message) {
  Checker& checker = cluster_.checker();
  const LogOutline& files = machine_.disk.synced;
  const auto saved = [&](Id vote) {
    return files.hard_state.term == message.term && files.hard_state.vote == vote;
  };
  if (message.Has(raft::Flag::kRejected)) return;
  if (message.kind == Kind::kVoteRequest || message.kind == Kind::kHeartbeat) {
    checker.Expect(saved(hello_.from()), "a member's vote for itself is synced first",
                   message.term);
  }
  if (message.kind == Kind::kVoteResponse) {
    checker.Expect(saved(Raw(to)), "a vote is synced before it is sent", message.term);
  }
  const bool acknowledges =
      message.kind == Kind::kAppendResponse || message.kind == Kind::kHeartbeatResponse;
  if (acknowledges && message.index > std::max(files.mark, machine_.store.flushed)) {
    checker.Expect(files.hard_state.term == message.term && message.index <= files.last() &&
                       node_->log()->Contains(
                           {raft::Index{message.index}, raft::Term{files.TermAt(message.index)}}),
                   "an entry is synced before it is acknowledged", message.index);
  }
}

}  // namespace bulkhead::sim
