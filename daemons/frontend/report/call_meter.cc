#include "daemons/frontend/report/call_meter.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <typeinfo>
#include <utility>

#include "daemons/frontend/report/rpc_descriptor.h"
#include "shared/base/status.h"
#include "shared/metrics/operations.h"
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
  const auto* method = DescriptorOfRpc(path);
  if (method == nullptr) return {};
  return {method->client_streaming(), method->server_streaming()};
}

// Only a call that is traced or audited has this.
struct Followed : net::CallNotes::Extra {
  static Followed* Of(const net::CallNotes& notes) {
    return static_cast<Followed*>(notes.extra.get());
  }
  static Followed& Make(net::CallNotes& notes) {
    if (notes.extra == nullptr) notes.extra = std::make_unique<Followed>();
    return *Of(notes);
  }

  std::optional<trace::Span> span;
  std::shared_ptr<AuditTrail::Draft> audit;
};

class CallMeter final : public net::GrpcMeter {
 public:
  CallMeter(const EventLoop& loop, const Config& config, Reports& reports, std::string_view path)
      : GrpcMeter(loop, path, ShapeOf(path), config.extensive_metrics),
        loop_(loop),
        config_(config),
        reports_(reports),
        audited_(path),
        path_(path),
        versions_(unary() ? unary_versions : stream_versions),
        // These wait for their turn, or measure, for as long as that takes.
        should_be_quick_(unary() && method() != "Lock" && method() != "Campaign" &&
                         method() != "Load" && method() != "DiskUsage"),
        names_keys_(service() == "etcdserverpb.KV" && method() != "Compact"),
        promotes_(method() == "MemberPromote") {}

  void OnStart(const net::Call& call, net::CallNotes& notes) override {
    GrpcMeter::OnStart(call, notes);
    versions_.Count(call);
    if (reports_.audit.is_on()) Followed::Make(notes).audit = reports_.audit.Begin(audited_, call);
    if (!config_.enable_distributed_tracing) return;
    if (const auto parent = trace::Sample(call.Metadata("traceparent"),
                                          config_.distributed_tracing_sampling_rate)) {
      Followed::Make(notes).span.emplace(*parent, std::string_view(path_).substr(1),
                                         trace::Span::Kind::kServer);
    }
  }

  void Deliver(net::CallNotes& notes, net::CallHandler& handler,
               std::string_view message) override {
    received_bytes.Add(message.size());
    if (!unary()) Tally(notes, {.requests = 1, .bytes = message.size()});
    if (Followed* followed = Followed::Of(notes)) {
      if (followed->audit) AuditTrail::OnRequest(*followed->audit, message);
      if (followed->span) trace::current = &followed->span->context();
    }
    GrpcMeter::Deliver(notes, handler, message);
    trace::current = nullptr;
  }

  void OnSent(net::CallNotes& notes, size_t bytes) override {
    GrpcMeter::OnSent(notes, bytes);
    sent_bytes.Add(bytes);
    if (!unary()) Tally(notes, {.bytes = bytes});
  }

  void OnResponseBytes(net::CallNotes& notes, std::string_view bytes) override {
    if (const auto& audit = Followed::Of(notes)->audit) AuditTrail::OnResponseBytes(*audit, bytes);
  }

  void OnEnd(net::CallNotes& notes, const absl::Status& status) override {
    GrpcMeter::OnEnd(notes, status);
    if (Followed* followed = Followed::Of(notes)) {
      if (followed->audit) reports_.audit.End(*followed->audit, status);
      if (followed->span) EndSpan(*followed->span, status);
    }
    if (promotes_) {
      (status.ok() ? promotions : failed_promotions.With({ToStd(status.message())})).Add();
    }
    if (!status.ok() && absl::IsInternal(status)) CountStreamFailure();
    const Duration took = loop_.now() - notes.started;
    if (unary()) {
      const auto nanoseconds = static_cast<uint64_t>(took / std::chrono::nanoseconds(1));
      Tally(notes,
            {1, notes.request_bytes + notes.response_bytes, should_be_quick_ ? nanoseconds : 0});
    }
    if (should_be_quick_ && took > config_.warning_unary_request_duration) {
      reports_.slow_calls.Report(path_, notes, status);
    }
  }

 private:
  // Nearly every call of a method has one kind of handler, and a dynamic_cast for each would show.
  const AskingHandler* AsAsking(const net::CallHandler* handler) {
    if (handler == nullptr) return nullptr;
    if (&typeid(*handler) != asking_type_ && dynamic_cast<const AskingHandler*>(handler) == nullptr)
      return nullptr;
    asking_type_ = &typeid(*handler);
    return static_cast<const AskingHandler*>(handler);
  }

  void Tally(const net::CallNotes& notes, const Cost& cost) {
    if (reports_.tallies.empty()) return;
    std::string_view key;
    if (const auto* asking = names_keys_ ? AsAsking(notes.handler) : nullptr)
      key = FirstKeyOf(asking->request().envelope(), IsLogged(asking->request().route()));
    for (LoadTally& tally : reports_.tallies) tally.Count(*notes.call, key, cost);
  }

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
  Reports& reports_;
  const AuditTrail::Method audited_;
  const std::string path_;
  ApiVersions& versions_;
  const bool should_be_quick_;
  const bool names_keys_;
  const bool promotes_;
  const std::type_info* asking_type_ = nullptr;
};

}  // namespace

std::shared_ptr<net::CallObserver> NewCallMeter(const EventLoop& loop, const Config& config,
                                                Reports& reports, std::string_view path) {
  return std::make_shared<CallMeter>(loop, config, reports, path);
}

}  // namespace bulkhead::frontend
