#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "shared/metrics/metrics.h"

// Telling requests apart for metrics and logs, without parsing them.
namespace bulkhead {

// The number of the field that an InternalRaftRequest or a Query is about, or 0.
uint32_t OperationOf(std::string_view envelope);

// What etcd's metrics call that field of InternalRaftRequest, such as "LeaseGrant".
std::string OperationName(uint32_t field);

// For logs: a request's name and size, and its first few keys. Never a value, nor anything else of
// the Auth service. For example: Txn size:53 compare:"a" put:"a" range:"a"
std::string DescribeEntry(std::string_view entry);
// The same for a Query. Empty unless it reads keys.
std::string DescribeQuery(std::string_view query);

// The first key that a call of the KV service names, from its entry or its query.
std::string_view FirstKeyOf(std::string_view envelope, bool is_entry);

// Remembers a histogram for each operation and outcome. For one thread.
class OperationHistograms {
 public:
  // `success` is "true" or "false".
  using Find = metrics::Histogram (*)(uint32_t field, const char* success);

  explicit OperationHistograms(Find find) : find_(find) {}

  const metrics::Histogram& Of(uint32_t field, bool succeeded);

 private:
  Find find_;
  absl::flat_hash_map<uint64_t, metrics::Histogram> found_;
};

}  // namespace bulkhead
