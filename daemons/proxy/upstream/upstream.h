#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "daemons/proxy/flags/options.h"
#include "daemons/proxy/upstream/caller.h"
#include "proto/etcd/header.pb.h"
#include "shared/base/url.h"
#include "shared/dial/credentials.h"
#include "shared/loop/event_loop.h"

namespace grpc {
class Channel;
class CompletionQueue;
}  // namespace grpc

namespace bulkhead::proxy {

inline constexpr const char* kRangePath = "/etcdserverpb.KV/Range";
inline constexpr const char* kTxnPath = "/etcdserverpb.KV/Txn";
inline constexpr const char* kWatchPath = "/etcdserverpb.Watch/Watch";
inline constexpr const char* kKeepAlivePath = "/etcdserverpb.Lease/LeaseKeepAlive";
inline constexpr const char* kMemberListPath = "/etcdserverpb.Cluster/MemberList";

// Of an encoded response. Empty if it has none.
etcdserverpb::ResponseHeader HeaderOf(std::string_view response);

class Upstream;

// One call to a member. It is sent once, and never again. Callbacks run on the loop, never from
// within a method, and may destroy or restart it. Destroying it cancels the call.
class Rpc {
 public:
  using Done = std::function<void(const absl::Status& status, std::string_view response)>;
  struct Stream {
    std::function<void(std::string_view)> on_message;
    std::function<void(const absl::Status&)> on_end;
  };

  // A movable call ends with UNAVAILABLE when the proxy turns to another member. That is for calls
  // with no deadline, which a frozen member would hold for ever.
  enum class OnFailover : uint8_t { kStay, kEnd };

  explicit Rpc(Upstream& upstream, OnFailover on_failover = OnFailover::kStay)
      : upstream_(upstream), on_failover_(on_failover) {}
  Rpc(const Rpc&) = delete;
  Rpc& operator=(const Rpc&) = delete;
  ~Rpc() { Cancel(); }

  // Each cancels an earlier call.
  void Ask(const std::string& path, const Caller& caller, std::string_view request, Done done,
           TimePoint deadline = TimePoint::max());
  void Open(const std::string& path, const Caller& caller, Stream stream,
            TimePoint deadline = TimePoint::max());
  void Cancel();
  bool active() const;

  // For an open stream. Writes are queued, and the writer bounds them.
  void Write(std::string_view message, bool is_last = false);
  bool has_unsent() const;
  // While paused, flow control holds the member back.
  void PauseReading(bool paused);

 private:
  friend class Upstream;
  struct State;

  Upstream& upstream_;
  const OnFailover on_failover_;
  std::shared_ptr<State> state_;
};

// The connections to the members. All calls go to one member until it fails, so that a client never
// sees one member's revision in a read and an older one in a watch. It must last as long as the
// process, as its thread does.
class Upstream {
 public:
  Upstream(EventLoop& loop, const Options& options, dial::Credentials credentials);
  ~Upstream();

  EventLoop& loop() const { return loop_; }
  const Options& options() const { return options_; }

  // Not empty. Calls that are open on a dropped endpoint go on, unless they are movable.
  void SetEndpoints(const std::vector<Url>& urls);
  // For new calls.
  void SetCredentials(dial::Credentials credentials);
  size_t endpoint_count() const { return members_.size(); }
  const Url& current() const { return members_[current_].url; }
  // Turns to the next member that is connected, if there is one.
  void FailOver();

  // Changes when the connection in use does. What was learnt in another epoch may be untrue: the
  // member may be further behind, or restored from a backup with its old ids.
  uint64_t epoch() const { return epoch_; }

  // Of a recent response.
  const etcdserverpb::ResponseHeader& header() const { return header_; }
  // Of all unary responses.
  int64_t revision_max() const { return revision_max_; }

 private:
  friend class Rpc;
  struct Member {
    Url url;
    std::shared_ptr<grpc::Channel> channel;
  };

  std::shared_ptr<grpc::Channel> Dial(const Url& url) const;
  void Launch(const std::shared_ptr<Rpc::State>& state);
  void LaunchWaiting();
  bool IsConnected(size_t member);
  void EndMovable();
  void NoteHeader(std::string_view response);

  EventLoop& loop_;
  const Options& options_;
  dial::Credentials credentials_;
  std::unique_ptr<grpc::CompletionQueue> queue_;
  std::vector<Member> members_;
  size_t current_ = 0;
  std::vector<std::weak_ptr<Rpc::State>> waiting_;  // For a connection.
  TimePoint waiting_since_;
  Timer waiting_timer_;
  std::set<Rpc::State*> movable_;
  uint64_t epoch_ = 1;
  etcdserverpb::ResponseHeader header_;
  int64_t revision_max_ = 0;
};

}  // namespace bulkhead::proxy
