#include "tools/bench/stats.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace bulkhead::bench {
namespace {

// A bucket holds the nanosecond counts that agree in their highest kPrecisionBits + 1 bits.
constexpr int kPrecisionBits = 9;

size_t BucketOf(uint64_t nanos) {
  const int shift = std::max(0, static_cast<int>(std::bit_width(nanos)) - kPrecisionBits - 1);
  return (static_cast<size_t>(shift) << kPrecisionBits) + (nanos >> shift);
}

uint64_t MiddleOf(size_t bucket) {
  const size_t shift = std::max<size_t>(bucket >> kPrecisionBits, 1) - 1;
  return ((bucket - (shift << kPrecisionBits)) << shift) + (uint64_t{1} << shift) / 2;
}

Duration NextStep(Duration step) {
  int64_t digit = step.count();
  while (digit >= 10) digit /= 10;
  return digit == 2 ? step / 2 * 5 : step * 2;
}

void CountError(std::map<std::string, uint64_t>& errors, const std::string& kind, uint64_t count) {
  const bool fits = errors.size() < Stats::kErrorKindsMax || errors.contains(kind);
  errors[fits ? kind : Stats::kOtherErrors] += count;
}

void MergeSample(const Stats::Sample& from, Stats::Sample& into) {
  into.count += from.count;
  into.min = std::min(into.min, from.min);
  into.max = std::max(into.max, from.max);
  into.sum += from.sum;
}

}  // namespace

void Histogram::Add(Duration latency) {
  latency = std::max(latency, Duration());
  const size_t bucket = BucketOf(latency.count());
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  ++buckets_[bucket];
  ++count_;
  min_ = std::min(min_, latency);
  max_ = std::max(max_, latency);
  const auto nanos = static_cast<long double>(latency.count());
  sum_ += nanos;
  sum_of_squares_ += nanos * nanos;
}

void Histogram::Merge(const Histogram& other) {
  buckets_.resize(std::max(buckets_.size(), other.buckets_.size()));
  for (size_t i = 0; i < other.buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
  sum_ += other.sum_;
  sum_of_squares_ += other.sum_of_squares_;
}

Duration Histogram::Mean() const { return Duration(count_ == 0 ? 0 : std::llround(sum_ / count_)); }

Duration Histogram::StandardDeviation() const {
  if (count_ == 0) return {};
  const long double mean = sum_ / count_;
  return Duration(std::llround(std::sqrt(std::max(0.0L, sum_of_squares_ / count_ - mean * mean))));
}

Duration Histogram::ValueOf(size_t bucket) const {
  return std::clamp(Duration(MiddleOf(bucket)), min_, max_);
}

Duration Histogram::Percentile(double percent) const {
  // In whole numbers, since 99.9% of 1000 is a little over 999 in floating point.
  constexpr uint64_t kParts = 100'000;
  const uint64_t parts = std::llround(percent / 100 * kParts);
  const uint64_t rank = (count_ * parts + kParts - 1) / kParts;
  if (rank <= 1) return min();
  uint64_t seen = 0;
  for (size_t bucket = 0; rank < count_; ++bucket) {
    seen += buckets_[bucket];
    if (seen >= rank) return ValueOf(bucket);
  }
  return max_;
}

std::vector<Histogram::Bar> Histogram::Bars() const {
  if (count_ == 0) return {};
  Duration step = std::chrono::microseconds(1);
  while (step < min_) step = NextStep(step);
  std::vector<Bar> bars = {{.up_to = step}};
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    if (buckets_[bucket] == 0) continue;
    while (bars.back().up_to < ValueOf(bucket)) {
      bars.push_back({.up_to = NextStep(bars.back().up_to)});
    }
    bars.back().count += buckets_[bucket];
  }
  return bars;
}

void Stats::AddSuccess(Duration finished, Duration latency) {
  latencies.Add(latency);
  elapsed = std::max(elapsed, finished);
  const size_t second = finished / std::chrono::seconds(1);
  if (second >= kSamplesMax) return;
  if (second >= samples.size()) samples.resize(second + 1);
  MergeSample({.count = 1, .min = latency, .max = latency, .sum = latency}, samples[second]);
}

void Stats::AddFailures(Duration finished, const absl::Status& error, uint64_t count) {
  elapsed = std::max(elapsed, finished);
  CountError(errors, absl::StrCat(absl::StatusCodeToString(error.code()), ": ", error.message()),
             count);
}

void Stats::Merge(const Stats& other) {
  latencies.Merge(other.latencies);
  elapsed = std::max(elapsed, other.elapsed);
  for (const auto& [kind, count] : other.errors) CountError(errors, kind, count);
  samples.resize(std::max(samples.size(), other.samples.size()));
  for (size_t i = 0; i < other.samples.size(); ++i) MergeSample(other.samples[i], samples[i]);
}

uint64_t Stats::Failures() const {
  uint64_t total = 0;
  for (const auto& [kind, count] : errors) total += count;
  return total;
}

double Stats::SuccessesPerSecond() const {
  return elapsed == Duration() ? 0 : static_cast<double>(latencies.count()) / Seconds(elapsed);
}

}  // namespace bulkhead::bench
