#include "tests/sim/simulator.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>

namespace bulkhead::sim {

void Simulator::At(TimePoint when, std::function<void()> event) {
  if (free_slots_.empty()) {
    free_slots_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const size_t slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot] = std::move(event);
  heap_.push_back({std::max(when, now_), ++added_, slot});
  std::push_heap(heap_.begin(), heap_.end());
}

bool Simulator::RunNext(TimePoint limit) {
  if (heap_.empty() || heap_.front().when > limit) {
    now_ = std::max(now_, limit);
    return false;
  }
  std::pop_heap(heap_.begin(), heap_.end());
  const Due due = heap_.back();
  heap_.pop_back();
  now_ = due.when;
  free_slots_.push_back(due.slot);
  std::exchange(slots_[due.slot], nullptr)();
  return true;
}

uint64_t Simulator::Random() {
  // SplitMix64, whose outputs for neighbouring seeds are unrelated.
  uint64_t bits = random_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

Duration Simulator::UpTo(Duration limit) {
  return Duration(static_cast<int64_t>(Below(limit.count() + 1)));
}

void Simulator::Trace(std::string_view bytes) {
  trace_ =
      XXH3_64bits_withSeed(bytes.data(), bytes.size(), trace_ + now_.time_since_epoch().count());
}

}  // namespace bulkhead::sim
