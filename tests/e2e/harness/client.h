#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/kv.pb.h"
#include "proto/etcd/lease.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "proto/etcd/watch.pb.h"
#include "tests/e2e/harness/wait.h"

namespace bulkhead::e2e {

namespace pb = etcdserverpb;

// Cancelled when it is destroyed.
template <typename Response>
class Stream {
 public:
  virtual ~Stream() = default;

  // Takes the request in text format.
  virtual void Send(const std::string& request) = 0;
  // The next response, or how the stream ended.
  virtual absl::StatusOr<Response> Read() = 0;
};

using WatchStream = Stream<pb::WatchResponse>;
using KeepAliveStream = Stream<pb::LeaseKeepAliveResponse>;

struct ClientOptions {
  std::chrono::milliseconds timeout = kPatience;  // For a call. A stream gets kPatience, twice.
  bool require_leader = false;
};

// A gRPC client with a connection of its own. Requests are in Protocol Buffers' text format, and
// none is sent twice. Any thread may call it.
class Client {
 public:
  explicit Client(const std::string& address, const ClientOptions& options = {});
  ~Client();

  absl::StatusOr<pb::RangeResponse> Range(const std::string& request);
  // Send the one request, and then read.
  std::unique_ptr<Stream<pb::RangeStreamResponse>> RangeStream();
  // A unary Range whose response is left with the server until Read.
  std::unique_ptr<Stream<pb::RangeResponse>> LazyRange();
  std::unique_ptr<Stream<pb::SnapshotResponse>> Snapshot();
  absl::StatusOr<pb::PutResponse> Put(const std::string& request);
  absl::StatusOr<pb::DeleteRangeResponse> DeleteRange(const std::string& request);
  absl::StatusOr<pb::TxnResponse> Txn(const std::string& request);
  absl::StatusOr<pb::CompactionResponse> Compact(int64_t revision);
  std::unique_ptr<WatchStream> Watch();

  absl::StatusOr<pb::LeaseGrantResponse> LeaseGrant(int64_t ttl, int64_t id = 0);
  absl::StatusOr<pb::LeaseRevokeResponse> LeaseRevoke(int64_t id);
  absl::StatusOr<pb::LeaseTimeToLiveResponse> LeaseTimeToLive(int64_t id);  // With its keys.
  absl::StatusOr<pb::LeaseLeasesResponse> LeaseLeases();
  std::unique_ptr<KeepAliveStream> LeaseKeepAlive();

  absl::StatusOr<pb::StatusResponse> Status();
  absl::StatusOr<pb::HashKVResponse> HashKv(int64_t revision);
  absl::StatusOr<pb::MemberListResponse> MemberList();

  // Sends any bytes as the request of a unary method, such as "/etcdserverpb.KV/Put".
  absl::Status CallRaw(const std::string& method, const std::string& bytes);

  // These take any bytes. Set returns the revision.
  absl::StatusOr<int64_t> Set(const std::string& key, const std::string& value, int64_t lease = 0);
  // Linearizable, and asked again until it succeeds. A missing key has the value "<none>".
  std::string Get(const std::string& key);
  int64_t Revision();

 private:
  struct Stubs;

  pb::RangeResponse ReadUntilAnswered(const std::string& key);

  const ClientOptions options_;
  std::unique_ptr<Stubs> stubs_;
};

// Creates a watcher from a WatchCreateRequest, and returns the stream's next response.
pb::WatchResponse CreateWatcher(WatchStream& stream, const std::string& request);
// Reads until there are at least `count` events. Throws if the stream or a watcher ends first.
std::vector<mvccpb::Event> ReadEvents(WatchStream& stream, size_t count);

}  // namespace bulkhead::e2e
