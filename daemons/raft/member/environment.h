#pragma once

#include <absl/status/status.h>

#include <map>
#include <string>
#include <vector>

#include "daemons/raft/protocol/peer_messages.h"
#include "proto/bulkhead/peer.pb.h"
#include "shared/base/time.h"

// What a Node needs from the world. None of these methods calls the node back before returning.
namespace bulkhead::raft {

// The process around the node.
class Host {
 public:
  virtual ~Host() = default;

  virtual TimePoint Now() const = 0;
  // A count that changes whenever bytes arrive on this peer's bulk lane, even within a message.
  virtual uint64_t BulkBytesReceived(MemberId peer) const = 0;
  virtual void HandedOver() = 0;
  // The member must stop, for an operator to help or because it was removed. If either returns, the
  // node must not be used after the call that it is in.
  virtual void Fail(const absl::Status& reason) = 0;
  virtual void Retire(const absl::Status& reason) = 0;
};

using PeerUrls = std::map<MemberId, std::vector<std::string>>;

// Links to the other members. Messages for a lane that is down are dropped.
class Network {
 public:
  virtual ~Network() = default;

  // Any message may be lost, repeated or overtaken, except as InstanceRecords says.
  virtual void Send(MemberId to, const PeerMessage& message) = 0;
  // Whether the bulk lane is up, and its queue is short.
  virtual bool HasRoom(MemberId to) const = 0;
  // Keeps both lanes open to exactly these peers, and reports changes to Node::OnLinkChanged. Each
  // stream begins with `hello`, with its receiver and lane filled in.
  virtual void Connect(const peerpb::Hello& hello, const PeerUrls& peers) = 0;
  // All that Send has taken for this peer's bulk lane.
  virtual uint64_t BulkBytesSent(MemberId peer) const = 0;
  // Drops the bulk lane's connection, and makes another.
  virtual void Redial(MemberId peer) = 0;
  // Whether the link to this peer is to etcd.
  virtual bool IsEtcd(MemberId /*peer*/) const { return false; }
  // Leads to one Node::OnDescription. It waits up to `timeout` for each answer that it needs.
  virtual void Describe(const std::string& url, Duration timeout) = 0;
};

}  // namespace bulkhead::raft
