#pragma once

#include <deque>
#include <functional>
#include <string>

#include "daemons/raft/core/log.h"
#include "daemons/raft/etcd/frames.h"
#include "daemons/raft/protocol/peer_messages.h"

namespace bulkhead::raft::etcd {

// Stands for the front end in what an etcd member asks of us. Session 0 would be an applier.
inline constexpr uint64_t kEtcdSession = 1;

// Translates Raft's messages between this member and one etcd member. It does no I/O. A message
// that has no counterpart is dropped, as any message may be.
class Translator {
 public:
  using Deliver = std::function<void(const PeerMessage&)>;
  // The message's `from` and `to` are yet to be set.
  using Transmit = std::function<void(RaftMessage&)>;

  static constexpr size_t kWaitingReadsMax = 4096;

  // `incarnation` must differ from that of the peer's earlier translators. `deliver` may call Send.
  Translator(const Log& log, logpb::EtcdMode mode, uint64_t incarnation, Deliver deliver,
             Transmit transmit);

  void Receive(const RaftMessage& message);
  void Send(const PeerMessage& message);
  // As if the peer had forwarded it, in this member's term.
  void Propose(EntryKind kind, uint64_t request, std::string_view payload);

 private:
  struct WaitingRead {
    uint64_t id = 0;
    std::string context;
  };

  void OnAppend(const RaftMessage& message);
  void OnHeartbeat(const RaftMessage& message);
  void OnProposal(const RaftMessage& message);
  void OnRead(const RaftMessage& message);

  void Translate(const PreVoteRequest& request);
  void Translate(const PreVoteResponse& response);
  void Translate(const VoteRequest& request);
  void Translate(const VoteResponse& response);
  void Translate(const TimeoutNow& request);
  void Translate(const ReadIndexRequest& request);
  void Translate(const ReadIndexResponse& response);
  void Translate(const AppendRequest& request);
  void Translate(const AppendAccepted& response);
  void Translate(const AppendRejected& response);
  void Translate(const Heartbeat& heartbeat);
  void Translate(const HeartbeatResponse& response);
  void Translate(const CommitNotice& notice);
  void Translate(const ForwardedProposal& proposal);
  template <typename Other>
  void Translate(const Other& /*other*/) {}

  const Log& log_;
  const logpb::EtcdMode mode_;
  const uint64_t incarnation_;
  const Deliver deliver_;
  const Transmit transmit_;

  std::string heartbeat_context_;  // While a heartbeat is being delivered.
  uint64_t proposals_ = 0;

  // While this member leads.
  Term append_term_{};
  EntryId append_end_{};  // Of the last append.
  Index append_commit_{};
  Term read_term_{};
  uint64_t last_read_;
  std::deque<WaitingRead> reads_;
};

}  // namespace bulkhead::raft::etcd
