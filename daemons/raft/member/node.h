#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemons/raft/member/environment.h"
#include "shared/config/config.h"
#include "shared/etcd_files/members.h"
#include "shared/ipc/port.h"

namespace bulkhead::raft {

class Log;

// All of the Raft daemon's logic, from before the member knows who it is. It does no I/O of its
// own. OnTurnEnd must follow each batch of the other calls, and be called again at NextDeadline.
class Node : public ipc::Endpoint {
 public:
  // `seed` must be random, and new for each run. The references must outlive the node.
  Node(const Config& config, Host& host, Network& network, uint64_t seed);
  ~Node() override;

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override;
  void OnDetach(const ipc::Peer& peer) override;
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override;
  void OnTurnEnd() override;
  TimePoint NextDeadline() const;

  // The member is about to stop. Leads to Host::HandedOver.
  void Leave();

  // A peer opens a stream. The other two follow only if it is accepted; of several streams from
  // one peer on one lane, only the closing of the latest is reported.
  absl::Status OnHello(const peerpb::Hello& hello);
  void OnPeerMessage(MemberId from, const PeerMessage& message);
  void OnStreamClosed(MemberId from, Lane lane);

  // What follows from Network::Connect and Network::Describe.
  void OnLinkChanged(MemberId peer, Lane lane, bool up);
  void OnDescription(const std::string& url, const absl::StatusOr<peerpb::Description>& answer);

  peerpb::Description Describe() const;
  // The members by id, with the names and client URLs that the applier has reported. Empty until
  // the member has started.
  std::vector<etcd_files::Member> ListMembers() const;
  // Null until the member has started.
  const Log* log() const;
  // Null outside etcd mode.
  const logpb::EtcdMode* etcd_mode() const;
  bool leads() const;
  bool knows_leader() const;
  // Whether the applier has said that a downgrade is enabled.
  bool downgraded() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bulkhead::raft
