#pragma once

#include <cstddef>
#include <string_view>

namespace bulkhead::frontend {

// One watch stream's share of the metrics.
class WatchMeter {
 public:
  WatchMeter();
  WatchMeter(const WatchMeter&) = delete;
  WatchMeter& operator=(const WatchMeter&) = delete;
  ~WatchMeter();

  void Update(size_t watchers, size_t lagging);
  // Takes the `events` field of a WatchResponse.
  static void CountEvents(std::string_view events);

 private:
  size_t watchers_ = 0;
  size_t lagging_ = 0;
};

}  // namespace bulkhead::frontend
