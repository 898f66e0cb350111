#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "shared/base/time.h"

namespace bulkhead::bench {

// Any number of latencies in bounded memory. Percentiles are right to 0.1%; the rest is exact.
// An empty histogram answers zero to everything.
class Histogram {
 public:
  struct Bar {
    Duration up_to;
    uint64_t count = 0;
  };

  void Add(Duration latency);
  void Merge(const Histogram& other);

  uint64_t count() const { return count_; }
  Duration min() const { return count_ == 0 ? Duration() : min_; }
  Duration max() const { return max_; }
  Duration Mean() const;
  Duration StandardDeviation() const;
  // The smallest latency that at least `percent` of them do not exceed.
  Duration Percentile(double percent) const;
  // From the fastest to the slowest, in steps of 1, 2, 5, 10... microseconds.
  std::vector<Bar> Bars() const;

 private:
  Duration ValueOf(size_t bucket) const;

  std::vector<uint64_t> buckets_;
  uint64_t count_ = 0;
  Duration min_ = Duration::max();
  Duration max_{};
  long double sum_ = 0;
  long double sum_of_squares_ = 0;
};

// What became of one kind of operation. Only successes are timed.
struct Stats {
  // Further kinds of error are counted together as kOtherErrors.
  static constexpr size_t kErrorKindsMax = 32;
  static constexpr const char* kOtherErrors = "other errors";
  // Later seconds are left out of the samples.
  static constexpr size_t kSamplesMax = 7 * 24 * 3600;

  struct Sample {
    uint64_t count = 0;
    Duration min = Duration::max();
    Duration max{};
    Duration sum{};
  };

  // `finished` is measured from the start of the run.
  void AddSuccess(Duration finished, Duration latency);
  void AddFailures(Duration finished, const absl::Status& error, uint64_t count = 1);
  void Merge(const Stats& other);

  uint64_t Failures() const;
  double SuccessesPerSecond() const;

  Histogram latencies;
  std::map<std::string, uint64_t> errors;
  std::vector<Sample> samples;  // One for each second of the run.
  Duration elapsed{};           // Until the last operation finished.
};

inline double Seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace bulkhead::bench
