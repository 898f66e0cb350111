#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "shared/base/time.h"
#include "shared/metrics/series.h"

// Prometheus metrics. Declare them at namespace scope and use them from any thread:
//
//   metrics::Counter puts("etcd_mvcc_put_total", "Puts applied.");
//   metrics::Family<metrics::Counter> shed("bulkhead_shed_total", "Requests refused.", {"reason"});
//   puts.Add();
//   shed.With({"memory"}).Add();
//
// In a member the values lie in memory that all its processes share, so /metrics needs nothing from
// a daemon that is stuck, and a daemon's successor counts on from where it stopped. Equal series of
// several processes are merged. Anywhere else the values are private. Logic must never read them.
namespace bulkhead::metrics {

Buckets Doubling(double first, int count);

// Past this, a family's new series all become one, whose labels are "other".
inline constexpr size_t kSeriesPerFamilyMax = 1024;
// A longer value is cut.
inline constexpr size_t kLabelBytesMax = 256;

inline double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

namespace internal {

// Families and series live as long as the process. Declaring a name again finds the first
// declaration.
struct FamilyState;

FamilyState& Declare(Kind kind, std::string_view name, std::string_view help,
                     std::initializer_list<std::string_view> labels, const Buckets& buckets);
Series& Find(FamilyState& family, std::initializer_list<std::string_view> values);
void HideAll(FamilyState& family);

}  // namespace internal

// Each of these is a pointer to its series, and cheap to copy.
class Counter {
 public:
  static constexpr Kind kKind = Kind::kCounter;

  Counter(std::string_view name, std::string_view help)
      : Counter(internal::Find(internal::Declare(kKind, name, help, {}, {}), {})) {}
  explicit Counter(internal::Series& series) : series_(&series) {}

  template <typename Number = int>
  void Add(Number amount = 1) const {
    series_->cells->fetch_add(static_cast<double>(amount), std::memory_order_relaxed);
  }

 private:
  internal::Series* series_;
};

template <Kind kGaugeKind>
class BasicGauge {
 public:
  static constexpr Kind kKind = kGaugeKind;

  BasicGauge(std::string_view name, std::string_view help)
      : BasicGauge(internal::Find(internal::Declare(kKind, name, help, {}, {}), {})) {}
  explicit BasicGauge(internal::Series& series) : series_(&series) {}

  template <typename Number>
  void Set(Number value) const {
    series_->cells->store(static_cast<double>(value), std::memory_order_relaxed);
  }
  template <typename Number>
  void Add(Number amount) const {
    series_->cells->fetch_add(static_cast<double>(amount), std::memory_order_relaxed);
  }

 private:
  internal::Series* series_;
};

// For what belongs to a process and ends with it: connections, watchers, leadership.
using Gauge = BasicGauge<Kind::kSumGauge>;
// For a fact about the member, whichever process reports it: a revision, a limit, a certificate's
// expiry.
using StateGauge = BasicGauge<Kind::kLastGauge>;

class Histogram {
 public:
  static constexpr Kind kKind = Kind::kHistogram;

  Histogram(std::string_view name, std::string_view help, const Buckets& buckets)
      : Histogram(internal::Find(internal::Declare(kKind, name, help, {}, buckets), {})) {}
  explicit Histogram(internal::Series& series) : series_(&series) {}

  void Observe(double value) const {
    const std::span<const double> bounds = series_->bounds;
    size_t bucket = 0;
    while (bucket < bounds.size() && value > bounds[bucket]) ++bucket;
    series_->cells[0].fetch_add(value, std::memory_order_relaxed);
    series_->cells[1 + bucket].fetch_add(1, std::memory_order_relaxed);
  }
  void Observe(Duration duration) const { Observe(Seconds(duration)); }

 private:
  internal::Series* series_;
};

// Series of one name that differ in their labels. `Metric` is one of the four above.
template <typename Metric>
class Family {
 public:
  Family(std::string_view name, std::string_view help,
         std::initializer_list<std::string_view> labels, const Buckets& buckets = {})
      : state_(&internal::Declare(Metric::kKind, name, help, labels, buckets)) {}

  // Takes a value for each label, which may be any bytes. This locks and searches, so a hot path
  // keeps the result.
  Metric With(std::initializer_list<std::string_view> values) const {
    return Metric(internal::Find(*state_, values));
  }
  // Leaves this process's series out of /metrics, each until With names it again.
  void Clear() const { internal::HideAll(*state_); }

 private:
  internal::FamilyState* state_;
};

// Moves this process's metrics to `table` (see table.h), which must stay mapped. Call it before any
// other thread uses one.
void MoveTo(std::span<char> table);
// The table that holds this process's metrics now.
std::span<const char> OwnTable();

}  // namespace bulkhead::metrics
