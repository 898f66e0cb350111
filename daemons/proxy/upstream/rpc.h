#pragma once

#include <absl/status/status.h>

#include <functional>
#include <string>
#include <string_view>

#include "daemons/proxy/upstream/caller.h"
#include "daemons/proxy/upstream/upstream.h"
#include "shared/dial/call.h"

namespace bulkhead::proxy {

inline constexpr const char* kRangePath = "/etcdserverpb.KV/Range";
inline constexpr const char* kTxnPath = "/etcdserverpb.KV/Txn";
inline constexpr const char* kWatchPath = "/etcdserverpb.Watch/Watch";
inline constexpr const char* kKeepAlivePath = "/etcdserverpb.Lease/LeaseKeepAlive";
inline constexpr const char* kMemberListPath = "/etcdserverpb.Cluster/MemberList";

// One call to the member in use. It is sent once, and never again. Callbacks run on the loop, never
// from within a method of the Rpc, and may destroy or restart it. Destroying it cancels the call.
class Rpc final : private UpstreamCall {
 public:
  using Done = std::function<void(const absl::Status& status, std::string_view response)>;
  struct Stream {
    std::function<void(std::string_view)> on_message;
    std::function<void(const absl::Status&)> on_end;
  };

  explicit Rpc(Upstream& upstream, OnFailover on_failover = OnFailover::kStay)
      : upstream_(upstream), on_failover_(on_failover) {}

  // A unary call, and a stream. Each cancels an earlier call.
  void Ask(const std::string& path, const Caller& caller, std::string_view request, Done done,
           TimePoint deadline = TimePoint::max());
  void Open(const std::string& path, const Caller& caller, Stream stream,
            TimePoint deadline = TimePoint::max());
  void Cancel();
  bool active() const { return call_.active(); }

  // For an open stream, as in dial::Call.
  void Write(std::string_view message, bool is_last = false) { call_.Write(message, is_last); }
  bool has_unsent() const { return call_.has_unsent(); }
  void PauseReading(bool paused) { call_.PauseReading(paused); }

 private:
  OnFailover on_failover() const override { return on_failover_; }
  void Start(const dial::Channel& channel, dial::Queue& queue) override {
    call_.Start(channel, path_, queue);
  }
  void Abort(const absl::Status& reason) override { call_.Abort(reason); }

  dial::CallOptions OptionsFor(const Caller& caller, TimePoint deadline) const;
  void Launch(const std::string& path);
  void NoteEnd(const absl::Status& status);

  Upstream& upstream_;
  const OnFailover on_failover_;
  std::string path_;
  dial::Call call_;
};

}  // namespace bulkhead::proxy
