#pragma once

#include <map>
#include <memory>
#include <optional>

#include "daemons/raft/member/node.h"
#include "daemons/raft/protocol/wire_format.h"
#include "tests/sim/process.h"

namespace bulkhead::sim {

using raft::MemberId;

class Cluster;
class Machine;

// A real node on the simulated clock and network. It also checks that nothing the node sends
// promises more than its disk holds.
class RaftProcess : public Process, private raft::Host, private raft::Network {
 public:
  RaftProcess(Cluster& cluster, Machine& machine);

  void Leave();
  // As if that member had sent it.
  void Inject(MemberId from, const raft::PeerMessage& message);
  // As if the applier had said so.
  void SetDiverged(bool diverged);
  const raft::Log* log() const { return node_->log(); }
  const raft::PeerUrls& peers() const { return peers_; }

 private:
  using LinkKey = std::pair<MemberId, raft::Lane>;

  // Both ends keep it. It is up from when it is accepted until either end sees it break.
  struct Stream {
    RaftProcess* caller = nullptr;
    RaftProcess* receiver = nullptr;
    bool broken = false;
    TimePoint last_arrival;
    bool stalled = false;
    std::string barrier;  // One that was lost, and that must go ahead of the next message.
  };

  // Thrown through the node, which must not be used again.
  struct Exit {};

  void TakeTurn() override;
  ipc::Endpoint& endpoint() override { return *node_; }
  void OnKilled() override;

  TimePoint Now() const override { return simulator().now(); }
  uint64_t BulkBytesReceived(MemberId peer) const override;
  void HandedOver() override;
  void Fail(const absl::Status& reason) override;
  void Retire(const absl::Status& reason) override;

  void Send(MemberId to, const raft::PeerMessage& message) override;
  bool HasRoom(MemberId to) const override { return outgoing_.contains({to, raft::Lane::kBulk}); }
  void Connect(const peerpb::Hello& hello, const raft::PeerUrls& peers) override;
  uint64_t BulkBytesSent(MemberId peer) const override;
  void Redial(MemberId peer) override;
  void Describe(const std::string& url, Duration timeout) override;

  // Null unless a connection could be made.
  RaftProcess* Reach(const std::string& url) const;
  void CheckPromise(MemberId to, const raft::WireMessage& message);
  // These return whether the message gets through.
  bool PassesFaults(Stream& stream);
  bool FitsPath(const std::shared_ptr<Stream>& stream, raft::Lane lane, size_t bytes);
  void Transmit(Stream& stream, MemberId to, const std::string& batch, bool may_straggle);
  void Deliver(MemberId from, MemberId to, std::string_view batch);
  void Break(Stream& stream);
  void CloseBrokenStreams();
  void DialSoon();
  void DialMissing();
  bool Dial(MemberId id, raft::Lane lane, const std::string& url);

  Cluster& cluster_;
  Machine& machine_;
  const Config config_;
  const int times_emptied_;  // The machine's, when this process began.
  std::optional<raft::Node> node_;
  bool dialing_ = false;
  peerpb::Hello hello_;
  raft::PeerUrls peers_;
  std::map<MemberId, uint64_t> bulk_bytes_sent_;
  std::map<MemberId, uint64_t> bulk_bytes_received_;
  std::map<LinkKey, std::shared_ptr<Stream>> outgoing_;
  std::map<LinkKey, std::shared_ptr<Stream>> incoming_;
};

}  // namespace bulkhead::sim
