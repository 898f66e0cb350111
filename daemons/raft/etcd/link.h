#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daemons/raft/etcd/client.h"
#include "daemons/raft/etcd/hashes.h"
#include "daemons/raft/etcd/snapshots.h"
#include "daemons/raft/etcd/translator.h"
#include "daemons/raft/member/node.h"

namespace bulkhead::raft::etcd {

inline constexpr std::string_view kStreamPath = "/raft/stream/";

// All that passes between this member and one that may be etcd. It is up while that answers as
// etcd.
//
// The receiver of messages dials, so we read two responses of theirs, and write to two of ours. An
// etcd that does not know us yet opens neither, and gets a request for each message instead.
class Link {
 public:
  // `own` is what this member would say to a peer of its own kind. `number` is new for each link.
  Link(Dialling& dialling, Node& node, const peerpb::Hello& own, MemberId peer, uint64_t number);

  void set_urls(const std::vector<std::string>& urls);
  bool up() const { return up_; }
  // Dials only if it `may_dial`. Returns whether the link has come up or gone down.
  bool Poll(bool may_dial);
  void TellNode() const;
  void Recheck(const TlsClientContext& tls);

  void Send(const PeerMessage& message);
  bool HasRoom() const;
  void Receive(const RaftMessage& message);
  void Deliver(const PeerMessage& message);

  // What the peer's requests use. Each pointer must last until it is withdrawn, or the link goes.
  std::array<net::HttpExchange*, 2> streams{};   // By StreamKind.
  std::map<uint64_t, net::HttpExchange*> calls;  // By the number of the request to the node.
  Download* download = nullptr;
  Translator& translator() { return translator_; }

 private:
  struct Incoming {
    explicit Incoming(StreamKind kind) : frames(kind) {}
    bool ended() const { return call == nullptr || call->ended() || !failure.ok(); }

    FrameReader frames;
    absl::Status failure;
    std::unique_ptr<HttpCall> call;
  };

  void Transmit(RaftMessage& message);
  void Write(StreamKind kind, const std::string& frame);
  void PollStream(bool may_dial);
  std::unique_ptr<Incoming> Dial(StreamKind kind);
  void OnStreamBytes(Incoming& stream, std::string_view bytes);
  absl::Status Judge(const HttpCall& call) const;
  void Forward(const ForwardedProposal& proposal);
  void OnResult(const ForwardedResult& result);

  EventLoop& loop_;
  Node& node_;
  const peerpb::Hello own_;
  const MemberId peer_;
  std::vector<std::string> urls_;
  Client client_;
  Translator translator_;
  HashAsker hashes_;

  bool up_ = false;
  std::unique_ptr<Incoming> messages_;
  // Without it, etcd would find its old one broken, and hold us for inactive from then on.
  std::unique_ptr<Incoming> appends_;
  TimePoint redial_due_;
  TimePoint idle_frames_due_;
  TimePoint warning_due_;
  std::optional<Upload> upload_;
  std::deque<std::function<void()>> later_;  // What must not reach the node from within Send.
};

}  // namespace bulkhead::raft::etcd
