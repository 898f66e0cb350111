#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <string>
#include <vector>

#include "proto/otlp/trace.pb.h"
#include "shared/base/time.h"
#include "shared/dial/channel.h"
#include "shared/trace/span.h"

namespace bulkhead::trace {

// An OpenTelemetry collector, over OTLP and gRPC. As in etcd, there is no TLS.
class Collector {
 public:
  Collector(const std::string& address, const std::string& service_name,
            const std::string& instance_id);

  // Blocks for up to `timeout`, even if the collector is down. Returns how many spans it rejected.
  absl::StatusOr<size_t> Export(std::vector<std::string> spans, Duration timeout);

 private:
  const dial::Channel channel_;
  otlp::ExportRequest empty_request_;  // Names the service, and holds no span.
};

}  // namespace bulkhead::trace
