#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/ctl/client/target.h"

namespace bulkhead::ctl {

struct Sample {
  std::string Label(const std::string& name) const;  // Empty if it has none.

  std::map<std::string, std::string> labels;
  double value = 0;
};

// What an endpoint's /metrics said.
struct Scrape {
  // Takes up to --command-timeout.
  static Scrape Fetch(const Target& target, const std::string& endpoint);

  const std::vector<Sample>& Samples(const std::string& name) const;
  // Summed over its series.
  std::optional<double> Value(const std::string& name) const;
  // Leaves in the histograms only what they have observed since `earlier`.
  void KeepOnlySince(const Scrape& earlier);
  // An estimate of the 99th percentile, for each value of the label. An empty histogram has none.
  // Of several observations it never is the greatest, which alone says little.
  std::map<std::string, double> Percentile99(const std::string& histogram,
                                             const std::string& label = "") const;

  absl::Status status;
  std::map<std::string, std::vector<Sample>> metrics;
  // When the server's certificate expires, even if that certificate was refused.
  std::optional<absl::Time> certificate_expiry;
};

}  // namespace bulkhead::ctl
