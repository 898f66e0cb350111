#pragma once

#include <absl/status/statusor.h>

#include "tools/bench/cluster.h"
#include "tools/bench/options.h"
#include "tools/bench/report.h"

// Each command fails only if it cannot begin. What goes wrong later is in its report.
namespace bulkhead::bench {

absl::StatusOr<Report> RunPut(const Options& options, const Cluster& cluster);
absl::StatusOr<Report> RunRange(const Options& options, const Cluster& cluster);
// Both txn-put and txn-mixed.
absl::StatusOr<Report> RunTxn(const Options& options, const Cluster& cluster);
// Both watch and watch-latency, which differ only in their defaults.
absl::StatusOr<Report> RunWatch(const Options& options, const Cluster& cluster);
absl::StatusOr<Report> RunLeaseKeepAlive(const Options& options, const Cluster& cluster);

}  // namespace bulkhead::bench
