#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tools/bench/options.h"
#include "tools/bench/stats.h"

namespace bulkhead::bench {

struct Series {
  std::string name;
  Stats stats;
};

// The outcome of a command that ran, well or not.
struct Report {
  // Does nothing if `status` is OK.
  void AddProblem(const absl::Status& status);
  bool IsClean() const;

  std::vector<Series> series;
  std::vector<std::string> notes;
  std::vector<std::string> problems;  // What went wrong, other than in a timed operation.
};

std::string FormatText(const Report& report, const Options& options);
std::string FormatJson(const Report& report, const Options& options);

// One line of a progress bar, without a line ending.
std::string FormatProgress(std::string_view label, uint64_t done, uint64_t total, Duration elapsed);

}  // namespace bulkhead::bench
