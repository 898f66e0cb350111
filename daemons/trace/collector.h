#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "shared/base/time.h"

namespace bulkhead::trace {

// An OpenTelemetry collector, over OTLP and gRPC. As in etcd, there is no TLS.
class Collector {
 public:
  Collector(const std::string& address, const std::string& service_name,
            const std::string& instance_id);
  ~Collector();

  // Blocks, for a collector that is down too. Returns how many spans it rejected.
  absl::StatusOr<size_t> Export(std::vector<std::string> spans, Duration timeout);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bulkhead::trace
