#include "tests/e2e/harness/client.h"

#include <google/protobuf/text_format.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <future>

#include "proto/etcd/cluster_service.grpc.pb.h"
#include "proto/etcd/kv_service.grpc.pb.h"
#include "proto/etcd/lease_service.grpc.pb.h"
#include "proto/etcd/maintenance_service.grpc.pb.h"
#include "proto/etcd/watch_service.grpc.pb.h"
#include "shared/api/text.h"
#include "shared/base/status.h"

namespace bulkhead::e2e {
namespace {

constexpr int kReconnectMillis = 100;

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  if (!google::protobuf::TextFormat::ParseFromString(text, &message)) {
    throw std::invalid_argument("not a request: " + text);
  }
  return message;
}

absl::Status Convert(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

void Prepare(grpc::ClientContext& context, const ClientOptions& options) {
  context.set_deadline(std::chrono::system_clock::now() + options.timeout);
  context.set_wait_for_ready(true);
  if (options.require_leader) context.AddMetadata("hasleader", "true");
}

template <typename Stub, typename Request, typename Response>
absl::StatusOr<Response> Call(const ClientOptions& options, Stub& stub,
                              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Response*),
                              const std::type_identity_t<Request>& request) {
  grpc::ClientContext context;
  Prepare(context, options);
  Response response;
  RETURN_IF_ERROR(Convert((stub.*method)(&context, request, &response)));
  return response;
}

template <typename Request, typename Response>
class GrpcStream : public Stream<Response> {
 public:
  template <typename Open>
  GrpcStream(ClientOptions options, Open open) {
    options.timeout = 2 * kPatience;
    Prepare(context_, options);
    stream_ = open(&context_);
  }

  ~GrpcStream() override { context_.TryCancel(); }

  // A failure shows in Read.
  void Send(const std::string& request) override { stream_->Write(Parse<Request>(request)); }

  absl::StatusOr<Response> Read() override {
    RETURN_IF_ERROR(ending_);
    if (Response response; stream_->Read(&response)) return response;
    ending_ = Convert(stream_->Finish());
    if (ending_.ok()) ending_ = absl::OutOfRangeError("the server ended the stream");
    return ending_;
  }

 protected:
  void HalfClose() { stream_->WritesDone(); }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> stream_;
  absl::Status ending_;
};

// On the wire, every call is a two-way stream. Opening one as such lets the caller choose when to
// read.
template <typename Request, typename Response>
class OneRequestStream : public GrpcStream<Request, Response> {
 public:
  OneRequestStream(const ClientOptions& options, const std::shared_ptr<grpc::Channel>& channel,
                   const char* path)
      : GrpcStream<Request, Response>(options, [&](grpc::ClientContext* context) {
          return std::unique_ptr<grpc::ClientReaderWriter<Request, Response>>(
              grpc::internal::ClientReaderWriterFactory<Request, Response>::Create(
                  channel.get(), {path, grpc::internal::RpcMethod::BIDI_STREAMING}, context));
        }) {}

  void Send(const std::string& request) override {
    GrpcStream<Request, Response>::Send(request);
    this->HalfClose();
  }
};

std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kReconnectMillis);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kReconnectMillis);
  // Keeps the window small, so that a stream that is not read really holds up the server.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  return grpc::CreateCustomChannel("ipv4:" + address, grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace

struct Client::Stubs {
  std::shared_ptr<grpc::Channel> channel;
  pb::KV::Stub kv{channel};
  pb::Watch::Stub watch{channel};
  pb::Lease::Stub lease{channel};
  pb::Maintenance::Stub maintenance{channel};
  pb::Cluster::Stub cluster{channel};
};

Client::Client(const std::string& address, const ClientOptions& options)
    : options_(options), stubs_(new Stubs{Connect(address)}) {}

Client::~Client() = default;

absl::StatusOr<pb::RangeResponse> Client::Range(const std::string& request) {
  return Call(options_, stubs_->kv, &pb::KV::Stub::Range, Parse<pb::RangeRequest>(request));
}

std::unique_ptr<Stream<pb::RangeStreamResponse>> Client::RangeStream() {
  return std::make_unique<OneRequestStream<pb::RangeRequest, pb::RangeStreamResponse>>(
      options_, stubs_->channel, "/etcdserverpb.KV/RangeStream");
}

std::unique_ptr<Stream<pb::RangeResponse>> Client::LazyRange() {
  return std::make_unique<OneRequestStream<pb::RangeRequest, pb::RangeResponse>>(
      options_, stubs_->channel, "/etcdserverpb.KV/Range");
}

std::unique_ptr<Stream<pb::SnapshotResponse>> Client::Snapshot() {
  return std::make_unique<OneRequestStream<pb::SnapshotRequest, pb::SnapshotResponse>>(
      options_, stubs_->channel, "/etcdserverpb.Maintenance/Snapshot");
}

absl::StatusOr<pb::PutResponse> Client::Put(const std::string& request) {
  return Call(options_, stubs_->kv, &pb::KV::Stub::Put, Parse<pb::PutRequest>(request));
}

absl::StatusOr<pb::DeleteRangeResponse> Client::DeleteRange(const std::string& request) {
  return Call(options_, stubs_->kv, &pb::KV::Stub::DeleteRange,
              Parse<pb::DeleteRangeRequest>(request));
}

absl::StatusOr<pb::TxnResponse> Client::Txn(const std::string& request) {
  return Call(options_, stubs_->kv, &pb::KV::Stub::Txn, Parse<pb::TxnRequest>(request));
}

absl::StatusOr<pb::CompactionResponse> Client::Compact(int64_t revision) {
  pb::CompactionRequest request;
  request.set_revision(revision);
  request.set_physical(true);
  return Call(options_, stubs_->kv, &pb::KV::Stub::Compact, request);
}

std::unique_ptr<WatchStream> Client::Watch() {
  return std::make_unique<GrpcStream<pb::WatchRequest, pb::WatchResponse>>(
      options_, [this](grpc::ClientContext* context) { return stubs_->watch.Watch(context); });
}

absl::StatusOr<pb::LeaseGrantResponse> Client::LeaseGrant(int64_t ttl, int64_t id) {
  pb::LeaseGrantRequest request;
  request.set_ttl(ttl);
  request.set_id(id);
  return Call(options_, stubs_->lease, &pb::Lease::Stub::LeaseGrant, request);
}

absl::StatusOr<pb::LeaseRevokeResponse> Client::LeaseRevoke(int64_t id) {
  pb::LeaseRevokeRequest request;
  request.set_id(id);
  return Call(options_, stubs_->lease, &pb::Lease::Stub::LeaseRevoke, request);
}

absl::StatusOr<pb::LeaseTimeToLiveResponse> Client::LeaseTimeToLive(int64_t id) {
  pb::LeaseTimeToLiveRequest request;
  request.set_id(id);
  request.set_keys(true);
  return Call(options_, stubs_->lease, &pb::Lease::Stub::LeaseTimeToLive, request);
}

absl::StatusOr<pb::LeaseLeasesResponse> Client::LeaseLeases() {
  return Call(options_, stubs_->lease, &pb::Lease::Stub::LeaseLeases, {});
}

std::unique_ptr<KeepAliveStream> Client::LeaseKeepAlive() {
  return std::make_unique<GrpcStream<pb::LeaseKeepAliveRequest, pb::LeaseKeepAliveResponse>>(
      options_,
      [this](grpc::ClientContext* context) { return stubs_->lease.LeaseKeepAlive(context); });
}

absl::StatusOr<pb::StatusResponse> Client::Status() {
  return Call(options_, stubs_->maintenance, &pb::Maintenance::Stub::Status, {});
}

absl::StatusOr<pb::HashKVResponse> Client::HashKv(int64_t revision) {
  pb::HashKVRequest request;
  request.set_revision(revision);
  return Call(options_, stubs_->maintenance, &pb::Maintenance::Stub::HashKV, request);
}

absl::StatusOr<pb::MemberListResponse> Client::MemberList() {
  pb::MemberListRequest request;
  request.set_linearizable(true);
  return Call(options_, stubs_->cluster, &pb::Cluster::Stub::MemberList, request);
}

absl::Status Client::CallRaw(const std::string& method, const std::string& bytes) {
  grpc::ClientContext context;
  Prepare(context, options_);
  const grpc::Slice slice(bytes);
  const grpc::ByteBuffer request(&slice, 1);
  grpc::ByteBuffer response;
  const auto done = std::make_shared<std::promise<absl::Status>>();
  grpc::GenericStub stub(stubs_->channel);
  stub.UnaryCall(&context, method, {}, &request, &response,
                 [done](const grpc::Status& status) { done->set_value(Convert(status)); });
  return done->get_future().get();
}

absl::StatusOr<int64_t> Client::Set(const std::string& key, const std::string& value,
                                    int64_t lease) {
  pb::PutRequest request;
  request.set_key(key);
  request.set_value(value);
  request.set_lease(lease);
  const auto response = Call(options_, stubs_->kv, &pb::KV::Stub::Put, request);
  RETURN_IF_ERROR(response.status());
  return response->header().revision();
}

std::string Client::Get(const std::string& key) {
  const pb::RangeResponse response = ReadUntilAnswered(key);
  return response.kvs().empty() ? "<none>" : response.kvs(0).value();
}

int64_t Client::Revision() { return ReadUntilAnswered("-").header().revision(); }

pb::RangeResponse Client::ReadUntilAnswered(const std::string& key) {
  pb::RangeRequest request;
  request.set_key(key);
  absl::StatusOr<pb::RangeResponse> response;
  WaitFor("a linearizable read", [&] {
    response = Call(options_, stubs_->kv, &pb::KV::Stub::Range, request);
    return !absl::IsUnavailable(response.status());
  });
  return response.value();
}

pb::WatchResponse CreateWatcher(WatchStream& stream, const std::string& request) {
  stream.Send("create_request { " + request + " }");
  return stream.Read().value();
}

std::vector<mvccpb::Event> ReadEvents(WatchStream& stream, size_t count) {
  std::vector<mvccpb::Event> events;
  while (events.size() < count) {
    const pb::WatchResponse response = stream.Read().value();
    if (response.canceled()) throw std::runtime_error("cancelled: " + OneLine(response));
    events.insert(events.end(), response.events().begin(), response.events().end());
  }
  return events;
}

}  // namespace bulkhead::e2e
