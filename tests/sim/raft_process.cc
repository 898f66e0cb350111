#include "tests/sim/raft_process.h"

#include "tests/sim/cluster.h"

namespace bulkhead::sim {
namespace {

using raft::Kind;
using raft::Lane;

constexpr Duration kTurnDelayMax = std::chrono::microseconds(100);
constexpr Duration kTendInterval = std::chrono::milliseconds(40);

}  // namespace

RaftProcess::RaftProcess(Cluster& cluster, Machine& machine)
    : Process(cluster.simulator(), ipc::Component::kRaft),
      cluster_(cluster),
      machine_(machine),
      config_(machine.config),
      node_(config_, *this, *this, cluster.simulator().Random()) {}

void RaftProcess::Leave() {
  After({}, [this] {
    node_.Leave();
    Wake();
  });
}

void RaftProcess::OnAttach(const ipc::Peer& peer, ipc::Port& port) {
  if (!stopped_) node_.OnAttach(peer, port);
  Wake();
}

void RaftProcess::OnDetach(const ipc::Peer& peer) {
  if (!stopped_) node_.OnDetach(peer);
  Wake();
}

void RaftProcess::OnMessage(const ipc::Peer& peer, const ipc::Message& message) {
  if (!stopped_) node_.OnMessage(peer, message);
  Wake();
}

void RaftProcess::Wake() {
  if (std::exchange(turn_scheduled_, true)) return;
  After(simulator().UpTo(kTurnDelayMax), [this] { Turn(); });
}

void RaftProcess::Turn() {
  turn_scheduled_ = false;
  if (stopped_) return;
  node_.OnTurnEnd();
  if (!stopped_ && node_.leads()) cluster_.checker().OnLeader(hello_.from(), *node_.log());
  const TimePoint deadline = node_.NextDeadline();
  if (stopped_ || deadline >= alarm_) return;
  cluster_.checker().Expect(deadline > Now(), "a node does not spin");
  alarm_ = deadline;
  At(deadline, [this, deadline] {
    if (deadline != alarm_) return;
    alarm_ = TimePoint::max();
    Wake();
  });
}

void RaftProcess::HandedOver() { machine_.handed_over = true; }

void RaftProcess::Fail(const absl::Status& reason) {
  machine_.failure = reason;
  Stop();
}

void RaftProcess::Retire(const absl::Status& /*reason*/) {
  machine_.retired = true;
  Stop();
}

void RaftProcess::Stop() {
  stopped_ = true;
  simulator().At(Now(), [&machine = machine_] { machine.Kill(); });
}

// ---- The network ----

std::shared_ptr<RaftProcess> RaftProcess::Reach(const std::string& url) const {
  const Machine* other = cluster_.Find(url);
  return other != nullptr && other->side == machine_.side ? other->raft() : nullptr;
}

void RaftProcess::Connect(const peerpb::Hello& hello, const raft::PeerUrls& peers) {
  hello_ = hello;
  peers_ = peers;
  std::erase_if(outgoing_, [&](const auto& each) {
    if (peers.contains(each.first.first)) return false;
    return each.second->broken = true;
  });
  if (!std::exchange(tending_, true)) After({}, [this] { TendStreams(); });
}

bool RaftProcess::IsBroken(Stream& stream) {
  const auto caller = stream.caller.lock();
  const auto receiver = stream.receiver.lock();
  stream.broken = stream.broken || caller == nullptr || receiver == nullptr ||
                  simulator().Chance(cluster_.weather.reset) ||
                  (caller->machine_.side != receiver->machine_.side &&
                   simulator().Chance(cluster_.weather.notice_partition));
  return stream.broken;
}

void RaftProcess::TendStreams() {
  if (stopped_) return;
  After(kTendInterval / 2 + simulator().UpTo(kTendInterval), [this] { TendStreams(); });
  size_t closed = std::erase_if(incoming_, [&](const auto& each) {
    if (!IsBroken(*each.second)) return false;
    node_.OnStreamClosed(each.first.first, each.first.second);
    return true;
  });
  closed += std::erase_if(outgoing_, [&](const auto& each) {
    if (!IsBroken(*each.second)) return false;
    node_.OnLinkChanged(each.first.first, each.first.second, false);
    return true;
  });
  if (closed > 0) Wake();
  for (const auto& [id, urls] : peers_) {
    for (const Lane lane : {Lane::kControl, Lane::kBulk}) {
      if (!outgoing_.contains({id, lane})) Dial(id, lane, urls[simulator().Below(urls.size())]);
    }
  }
}

void RaftProcess::Dial(Id id, Lane lane, const std::string& url) {
  const std::shared_ptr<RaftProcess> receiver = Reach(url);
  if (receiver == nullptr || receiver->stopped_ || receiver->paused()) return;
  hello_.set_to(id);
  hello_.set_bulk(lane == Lane::kBulk);
  if (!receiver->node_.OnHello(hello_).ok()) return;
  outgoing_[{id, lane}] = receiver->incoming_[{hello_.from(), lane}] = std::make_shared<Stream>(
      Stream{std::static_pointer_cast<RaftProcess>(shared_from_this()), receiver});
  receiver->Wake();
  node_.OnLinkChanged(id, lane, true);
  Wake();
}

void RaftProcess::Send(Id to, const raft::Message& message) {
  CheckPromise(to, message);
  const auto found = outgoing_.find({to, raft::LaneOf(message.kind)});
  if (found == outgoing_.end()) return;
  Stream& stream = *found->second;
  const auto receiver = stream.receiver.lock();
  const Weather& weather = cluster_.weather;
  if (receiver == nullptr || stream.broken || receiver->machine_.side != machine_.side ||
      simulator().Chance(weather.loss)) {
    return;
  }
  ++cluster_.messages_sent[message.kind];
  std::string batch;
  raft::AppendToBatch(batch, message);
  for (int copies = simulator().Chance(weather.duplication) ? 2 : 1; copies > 0; --copies) {
    TimePoint arrival = Now() + simulator().UpTo(weather.latency);
    if (simulator().Chance(weather.straggling)) {
      arrival += simulator().UpTo(simulator().UpTo(3 * config_.election_timeout));
    } else {
      arrival = stream.last_arrival = std::max(arrival, stream.last_arrival);
    }
    // It reaches whichever process runs there by then.
    simulator().At(arrival, [&machine = receiver->machine_, from = hello_.from(), to, batch] {
      if (RaftProcess* process = machine.raft().get()) {
        process->After({}, [=] { process->Receive(from, to, batch); });
      }
    });
  }
}

void RaftProcess::Receive(Id from, Id to, std::string_view batch) {
  if (stopped_ || hello_.from() != to) return;
  raft::Message message;
  cluster_.checker().Expect(raft::TakeFromBatch(batch, message) && batch.empty(),
                            "a message survives encoding");
  node_.OnPeerMessage(from, message);
  Wake();
}

void RaftProcess::Describe(const std::string& url, Duration timeout) {
  After(simulator().UpTo(timeout / 50), [this, url] {
    if (const auto other = Reach(url)) {
      node_.OnDescription(url, other->node_.Describe());
    } else {
      node_.OnDescription(url, absl::UnavailableError("connection refused"));
    }
    Wake();
  });
}

void RaftProcess::CheckPromise(Id to, const raft::Message& message) {
  Checker& checker = cluster_.checker();
  const LogFiles& files = machine_.disk.synced;
  const auto saved = [&](Id vote) {
    return files.hard_state.term == message.term && files.hard_state.vote == vote;
  };
  if (message.Has(raft::kRejected)) return;
  if (message.kind == Kind::kVote || message.kind == Kind::kHeartbeat) {
    checker.Expect(saved(hello_.from()), "a member's vote for itself is synced first",
                   message.term);
  }
  if (message.kind == Kind::kVoteReply) {
    checker.Expect(saved(to), "a vote is synced before it is sent", message.term);
  }
  const bool acknowledges =
      message.kind == Kind::kAppendReply || message.kind == Kind::kHeartbeatReply;
  if (acknowledges && message.index > std::max(files.mark, machine_.store.flushed.index)) {
    checker.Expect(files.hard_state.term == message.term && message.index <= files.last() &&
                       node_.log()->Matches(message.index, files.TermAt(message.index)),
                   "an entry is synced before it is acknowledged", message.index);
  }
}

}  // namespace bulkhead::sim
