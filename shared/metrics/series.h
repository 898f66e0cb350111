#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

// The types that the metrics (metrics.h) share with the memory that holds their values (table.h).
namespace bulkhead::metrics {

using Cell = std::atomic<double>;
static_assert(Cell::is_always_lock_free);

enum class Kind : uint8_t {
  kCounter = 1,
  kHistogram = 2,
  kSumGauge = 3,   // The sum over the running processes, which is 0 if there is none.
  kLastGauge = 4,  // The greatest among the running processes, or else the last value known.
};

// A histogram's upper bounds, rising.
using Buckets = std::vector<double>;

namespace internal {

// Where in a table the values of one series are.
struct Series {
  Cell* cells = nullptr;
  std::atomic<uint32_t>* hidden = nullptr;  // Not 0 while readers are to skip the series.
  std::span<const double> bounds;
};

}  // namespace internal
}  // namespace bulkhead::metrics
