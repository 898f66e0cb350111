#include "shared/net/grpc_metrics.h"

#include <array>
#include <vector>

namespace bulkhead::net {
namespace {

using metrics::Counter;
using metrics::Family;

constexpr std::string_view kHandled = "grpc_server_handled_total";
constexpr std::array<std::string_view, 17> kCodes = {
    "OK",       "Canceled",       "Unknown",          "InvalidArgument",   "DeadlineExceeded",
    "NotFound", "AlreadyExists",  "PermissionDenied", "ResourceExhausted", "FailedPrecondition",
    "Aborted",  "OutOfRange",     "Unimplemented",    "Internal",          "Unavailable",
    "DataLoss", "Unauthenticated"};

template <typename Metric>
Family<Metric> ByMethod(std::string_view name, std::string_view help,
                        const metrics::Buckets& buckets = {}) {
  return {name, help, {"grpc_type", "grpc_service", "grpc_method"}, buckets};
}

const auto started = ByMethod<Counter>("grpc_server_started_total", "Calls begun.");
const auto received = ByMethod<Counter>("grpc_server_msg_received_total", "Requests received.");
const auto sent = ByMethod<Counter>("grpc_server_msg_sent_total", "Responses sent.");
const auto durations =
    ByMethod<metrics::Histogram>("grpc_server_handling_seconds", "How long calls took.",
                                 {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10});
const Family<Counter> handled(kHandled, "Calls ended, by status.",
                              {"grpc_type", "grpc_service", "grpc_method", "grpc_code"});

std::string_view TypeName(GrpcMeter::Shape shape) {
  if (shape.request_stream) return shape.response_stream ? "bidi_stream" : "client_stream";
  return shape.response_stream ? "server_stream" : "unary";
}

}  // namespace

GrpcMeter::GrpcMeter(const EventLoop& loop, std::string_view path, Shape shape, bool timed)
    : loop_(loop),
      type_(TypeName(shape)),
      service_(path.substr(1, path.rfind('/') - 1)),
      method_(path.substr(path.rfind('/') + 1)),
      started_(started.With({type_, service_, method_})),
      received_(received.With({type_, service_, method_})),
      sent_(sent.With({type_, service_, method_})),
      succeeded_(handled.With({type_, service_, method_, kCodes[0]})) {
  if (timed) durations_ = durations.With({type_, service_, method_});
}

void GrpcMeter::OnStart(const Call& /*call*/, CallNotes& notes) {
  notes.started = loop_.now();
  started_.Add();
}

void GrpcMeter::Deliver(CallNotes& notes, CallHandler& handler, std::string_view message) {
  notes.request_bytes += message.size();
  received_.Add();
  handler.OnMessage(message);
}

void GrpcMeter::OnSent(CallNotes& notes, size_t bytes) {
  notes.response_bytes += bytes;
  sent_.Add();
}

void GrpcMeter::OnEnd(CallNotes& notes, const absl::Status& status) {
  (status.ok() ? succeeded_ : handled.With({type_, service_, method_, CodeName(status.code())}))
      .Add();
  if (durations_) durations_->Observe(loop_.now() - notes.started);
}

std::string_view CodeName(absl::StatusCode code) {
  const auto number = static_cast<size_t>(code);
  return number < kCodes.size() ? kCodes[number] : "Unknown";
}

void AddUnusedCodes(metrics::Values& values) {
  const auto found = values.find(kHandled);
  if (found == values.end()) return;
  auto& series = found->second.series;
  std::vector<metrics::LabelValues> methods;
  for (const auto& [labels, cells] : series) {
    if (!labels.empty() && labels.back() == kCodes[0]) methods.push_back(labels);
  }
  for (metrics::LabelValues& labels : methods) {
    for (const std::string_view code : kCodes) {
      labels.back() = code;
      series.try_emplace(labels, 1);
    }
  }
}

}  // namespace bulkhead::net
