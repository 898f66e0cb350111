#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "daemons/raft/etcd/client.h"
#include "daemons/raft/etcd/frames.h"
#include "daemons/raft/protocol/peer_messages.h"

// etcd sends a snapshot as the body of one request: a frame that describes it, and then the
// database. Each of these plays the other end of one of our own transfers.
namespace bulkhead::raft::etcd {

inline constexpr std::string_view kSnapshotPath = "/raft/snapshot";

class Upload {
 public:
  // `header` has the sender and the receiver.
  Upload(Client& client, RaftMessage header, const SnapshotBegin& begin);

  void On(const SnapshotChunk& chunk);
  // What the sender should now be told, if anything. After `done` or `refused` it is over.
  std::optional<SnapshotResponse> Poll(TimePoint now);

 private:
  Client& client_;
  RaftMessage header_;
  const uint64_t transfer_;
  std::unique_ptr<HttpCall> call_;
  uint64_t received_ = 0;
  bool has_last_ = false;
  bool has_failed_ = false;
  std::optional<uint64_t> reported_;
  TimePoint reported_at_;
};

class Download {
 public:
  using Deliver = std::function<void(const PeerMessage&)>;

  Download(net::HttpExchange& exchange, uint64_t transfer, Deliver deliver)
      : exchange_(exchange), transfer_(transfer), deliver_(std::move(deliver)) {}

  void OnBody(std::string_view bytes);
  void OnBodyEnd();
  void On(const SnapshotResponse& response);

 private:
  void Begin(const RaftMessage& message);
  void Pass(bool is_last);
  void End(int status);

  net::HttpExchange& exchange_;
  const uint64_t transfer_;
  const Deliver deliver_;
  FrameReader frames_;
  std::optional<Term> term_;  // Once it has begun.
  std::string chunk_;
  uint64_t sent_ = 0;
  bool has_ended_ = false;
};

}  // namespace bulkhead::raft::etcd
