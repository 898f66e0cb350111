#include "daemons/trace/collector.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "proto/otlp/trace.pb.h"
#include "shared/base/version.h"
#include "shared/trace/span.h"

namespace bulkhead::trace {
namespace {

constexpr const char* kExportMethod = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
constexpr int kReconnectMillisMax = 1000;

std::shared_ptr<grpc::Channel> Dial(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kReconnectMillisMax);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

struct Collector::Impl {
  explicit Impl(const std::string& address) : stub(Dial(address)) {}

  grpc::TemplatedGenericStub<otlp::ExportRequest, otlp::ExportResponse> stub;
  grpc::CompletionQueue queue;
  otlp::ExportRequest empty_request;
};

Collector::Collector(const std::string& address, const std::string& service_name,
                     const std::string& instance_id)
    : impl_(std::make_unique<Impl>(address)) {
  auto& spans = *impl_->empty_request.mutable_resource_spans();
  const auto add = [&](const char* key, const std::string& value) {
    otlp::KeyValue& attribute = *spans.mutable_resource()->add_attributes();
    attribute.set_key(key);
    attribute.mutable_value()->set_string_value(AsText(value));
  };
  add("service.name", service_name);
  if (!instance_id.empty()) add("service.instance.id", instance_id);
  spans.mutable_scope_spans()->mutable_scope()->set_name("bulkhead");
  spans.mutable_scope_spans()->mutable_scope()->set_version(kVersion);
}

Collector::~Collector() = default;

absl::StatusOr<size_t> Collector::Export(std::vector<std::string> spans, Duration timeout) {
  otlp::ExportRequest request = impl_->empty_request;
  for (std::string& span : spans) {
    request.mutable_resource_spans()->mutable_scope_spans()->add_spans(std::move(span));
  }
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + timeout);
  context.set_wait_for_ready(true);
  const auto call = impl_->stub.PrepareUnaryCall(&context, kExportMethod, request, &impl_->queue);
  otlp::ExportResponse response;
  grpc::Status status;
  call->StartCall();
  call->Finish(&response, &status, this);
  void* tag = nullptr;
  bool ok = false;
  impl_->queue.Next(&tag, &ok);
  if (!status.ok()) {
    return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  }
  return std::min<size_t>(spans.size(), response.partial_success().rejected_spans());
}

}  // namespace bulkhead::trace
