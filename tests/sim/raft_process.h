#pragma once

#include <map>
#include <memory>

#include "daemons/raft/node.h"
#include "tests/sim/simulator.h"

namespace bulkhead::sim {

class Cluster;
class Machine;

// A real node on the simulated clock and network. It also checks that nothing the node sends
// promises more than its disk holds.
class RaftProcess : public Process, private raft::Host, private raft::Network {
 public:
  RaftProcess(Cluster& cluster, Machine& machine);

  void Leave();
  const raft::Log* log() const { return node_.log(); }
  const raft::PeerUrls& peers() const { return peers_; }

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override;
  void OnDetach(const ipc::Peer& peer) override;
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override;

 private:
  using LinkKey = std::pair<raft::Id, raft::Lane>;

  // Both ends keep it. It is up from when it is accepted until either end sees it break.
  struct Stream {
    std::weak_ptr<RaftProcess> caller;
    std::weak_ptr<RaftProcess> receiver;
    bool broken = false;
    TimePoint last_arrival;
  };

  TimePoint Now() const override { return simulator().now(); }
  void HandedOver() override;
  void Fail(const absl::Status& reason) override;
  void Retire(const absl::Status& reason) override;

  void Send(raft::Id to, const raft::Message& message) override;
  bool HasRoom(raft::Id to) const override { return outgoing_.contains({to, raft::Lane::kBulk}); }
  void Connect(const peerpb::Hello& hello, const raft::PeerUrls& peers) override;
  void Describe(const std::string& url, Duration timeout) override;

  std::shared_ptr<RaftProcess> Reach(const std::string& url) const;
  void CheckPromise(raft::Id to, const raft::Message& message);
  void Receive(raft::Id from, raft::Id to, std::string_view batch);
  bool IsBroken(Stream& stream);
  void TendStreams();
  void Dial(raft::Id id, raft::Lane lane, const std::string& url);
  void Stop();
  void Wake();
  void Turn();

  Cluster& cluster_;
  Machine& machine_;
  const Config config_;
  raft::Node node_;
  bool stopped_ = false;
  bool tending_ = false;
  bool turn_scheduled_ = false;
  TimePoint alarm_ = TimePoint::max();
  peerpb::Hello hello_;
  raft::PeerUrls peers_;
  std::map<LinkKey, std::shared_ptr<Stream>> outgoing_;
  std::map<LinkKey, std::shared_ptr<Stream>> incoming_;
};

}  // namespace bulkhead::sim
