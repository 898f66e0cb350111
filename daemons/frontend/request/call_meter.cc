#include "daemons/frontend/request/call_meter.h"

#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "shared/base/status.h"
#include "shared/net/grpc_metrics.h"
#include "shared/trace/span.h"

namespace bulkhead::frontend {
namespace {

using metrics::Counter;
using metrics::Family;

// Clients choose these labels.
constexpr size_t kApiVersionsMax = 32;
constexpr size_t kApiVersionBytesMax = 32;

const Counter received_bytes("etcd_network_client_grpc_received_bytes_total",
                             "Bytes in clients' requests.");
const Counter sent_bytes("etcd_network_client_grpc_sent_bytes_total",
                         "Bytes in responses to clients.");
const Family<Counter> client_requests("etcd_server_client_requests_total",
                                      "Calls, by the API version that the client names.",
                                      {"type", "client_api_version"});
const Family<Counter> stream_failures("etcd_network_server_stream_failures_total",
                                      "Streams ended by a request that could not be read.",
                                      {"Type", "API"});
const Counter promotions("etcd_server_learner_promote_successes",
                         "Learners promoted through this member.");
const Family<Counter> failed_promotions("etcd_server_learner_promote_failures",
                                        "Promotions refused through this member.", {"Reason"});

class ApiVersions {
 public:
  explicit ApiVersions(std::string_view type) : type_(type) {}

  void Count(const net::Call& call) {
    std::string_view version =
        call.Metadata("client-api-version").value_or("unknown").substr(0, kApiVersionBytesMax);
    auto found = counters_.find(version);
    if (found == counters_.end()) {
      if (counters_.size() >= kApiVersionsMax) version = "other";
      found = counters_.emplace(version, client_requests.With({type_, version})).first;
    }
    found->second.Add();
  }

 private:
  std::string_view type_;
  std::map<std::string, Counter, std::less<>> counters_;
};

ApiVersions unary_versions("unary");
ApiVersions stream_versions("stream");

net::GrpcMeter::Shape ShapeOf(std::string_view path) {
  std::string name(path.substr(1));
  std::replace(name.begin(), name.end(), '/', '.');
  const auto* method = google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(name);
  if (method == nullptr) return {};
  return {method->client_streaming(), method->server_streaming()};
}

struct Traced : net::CallNotes::Extra {
  explicit Traced(trace::Span begun) : span(std::move(begun)) {}
  static trace::Span& Of(net::CallNotes& notes) { return static_cast<Traced&>(*notes.extra).span; }

  trace::Span span;
};

class CallMeter final : public net::GrpcMeter {
 public:
  CallMeter(const EventLoop& loop, const Config& config, SlowCalls& slow_calls,
            std::string_view path)
      : GrpcMeter(loop, path, ShapeOf(path), config.extensive_metrics),
        loop_(loop),
        config_(config),
        slow_calls_(slow_calls),
        path_(path),
        versions_(unary() ? unary_versions : stream_versions),
        // The other two wait for their turn, for as long as that takes.
        should_be_quick_(unary() && method() != "Lock" && method() != "Campaign"),
        promotes_(method() == "MemberPromote") {}

  void OnStart(const net::Call& call, net::CallNotes& notes) override {
    GrpcMeter::OnStart(call, notes);
    versions_.Count(call);
    if (!config_.enable_distributed_tracing) return;
    if (const auto parent = trace::Sample(call.Metadata("traceparent"),
                                          config_.distributed_tracing_sampling_rate)) {
      notes.extra = std::make_unique<Traced>(
          trace::Span(*parent, std::string_view(path_).substr(1), trace::Span::Kind::kServer));
    }
  }

  void Deliver(net::CallNotes& notes, net::CallHandler& handler,
               std::string_view message) override {
    received_bytes.Add(message.size());
    if (notes.extra != nullptr) trace::current = &Traced::Of(notes).context();
    GrpcMeter::Deliver(notes, handler, message);
    trace::current = nullptr;
  }

  void OnSent(net::CallNotes& notes, size_t bytes) override {
    GrpcMeter::OnSent(notes, bytes);
    sent_bytes.Add(bytes);
  }

  void OnEnd(net::CallNotes& notes, const absl::Status& status) override {
    GrpcMeter::OnEnd(notes, status);
    if (notes.extra != nullptr) EndSpan(Traced::Of(notes), status);
    if (promotes_) {
      (status.ok() ? promotions : failed_promotions.With({ToStd(status.message())})).Add();
    }
    if (!status.ok() && absl::IsInternal(status)) CountStreamFailure();
    const Duration took = loop_.now() - notes.started;
    if (should_be_quick_ && took > config_.warning_unary_request_duration) {
      slow_calls_.Report(path_, notes, status);
    }
  }

 private:
  void EndSpan(trace::Span& span, const absl::Status& status) const {
    span.Set("rpc.system", "grpc");
    span.Set("rpc.service", service());
    span.Set("rpc.method", method());
    span.Set("rpc.grpc.status_code", status.raw_code());
    span.End(status.code());
  }

  void CountStreamFailure() const {
    if (path_ == "/etcdserverpb.Watch/Watch") stream_failures.With({"receive", "watch"}).Add();
    if (method() == "LeaseKeepAlive") stream_failures.With({"receive", "lease-keepalive"}).Add();
  }

  const EventLoop& loop_;
  const Config& config_;
  SlowCalls& slow_calls_;
  const std::string path_;
  ApiVersions& versions_;
  const bool should_be_quick_;
  const bool promotes_;
};

}  // namespace

std::shared_ptr<net::CallObserver> NewCallMeter(const EventLoop& loop, const Config& config,
                                                SlowCalls& slow_calls, std::string_view path) {
  return std::make_shared<CallMeter>(loop, config, slow_calls, path);
}

}  // namespace bulkhead::frontend
