#include "daemons/trace/collector.h"

#include <algorithm>
#include <utility>

#include "shared/base/status.h"
#include "shared/base/version.h"
#include "shared/dial/blocking.h"

namespace bulkhead::trace {
namespace {

constexpr const char* kExportMethod = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

}  // namespace

Collector::Collector(const std::string& address, const std::string& service_name,
                     const std::string& instance_id)
    : channel_(address, {}) {
  auto& spans = *empty_request_.mutable_resource_spans();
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

absl::StatusOr<size_t> Collector::Export(std::vector<std::string> spans, Duration timeout) {
  otlp::ExportRequest request = empty_request_;
  for (std::string& span : spans) {
    request.mutable_resource_spans()->mutable_scope_spans()->add_spans(std::move(span));
  }
  otlp::ExportResponse response;
  RETURN_IF_ERROR(dial::CallAndWait(channel_, kExportMethod,
                                    {.waits_for_server = true, .deadline = Clock::now() + timeout},
                                    request, response));
  return std::min<size_t>(spans.size(), response.partial_success().rejected_spans());
}

}  // namespace bulkhead::trace
