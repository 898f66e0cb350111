#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <string_view>
#include <vector>

#include "shared/base/time.h"

namespace bulkhead::sim {

// How often each fault and each rare path occurred, by a name that is a string literal.
using Tally = std::map<std::string_view, uint64_t>;

// A clock, a queue of events and the only source of randomness.
class Simulator {
 public:
  explicit Simulator(uint64_t seed) : random_(seed) {}

  TimePoint now() const { return now_; }
  // Events due at the same time run in the order in which they were added.
  void At(TimePoint when, std::function<void()> event);
  void After(Duration delay, std::function<void()> event) { At(now_ + delay, std::move(event)); }
  // Returns false, with the clock at `limit`, if the next event is later than that.
  bool RunNext(TimePoint limit);

  uint64_t Random();
  uint64_t Below(uint64_t limit) { return Random() % limit; }
  bool Chance(double probability) {
    return probability > 0 && static_cast<double>(Random()) < probability * 0x1p64;
  }
  Duration UpTo(Duration limit);
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

  // Adds a message, and the time, to a hash that tells one run from another.
  void Trace(std::string_view bytes);
  uint64_t trace() const { return trace_; }

  void Count(std::string_view what) { ++tally_[what]; }
  const Tally& tally() const { return tally_; }

 private:
  struct Due {
    bool operator<(const Due& other) const {
      return when != other.when ? when > other.when : order > other.order;
    }

    TimePoint when;
    uint64_t order = 0;
    size_t slot = 0;
  };

  TimePoint now_ = TimePoint() + std::chrono::hours(1);
  std::vector<Due> heap_;
  std::vector<std::function<void()>> slots_;
  std::vector<size_t> free_slots_;
  uint64_t added_ = 0;
  uint64_t random_;
  uint64_t trace_ = 0;
  Tally tally_;
};

}  // namespace bulkhead::sim
