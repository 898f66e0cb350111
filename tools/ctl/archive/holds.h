#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "tools/ctl/client/target.h"

namespace bulkhead::ctl {

// Tells each endpoint, now and then, which entries the archiver still needs. So whichever member it
// fails over to has kept them.
class Holds {
 public:
  // `reader` must be the same after a restart, or the old hold would linger.
  Holds(const Target& target, uint64_t reader);

  uint64_t reader() const { return reader_; }
  uint64_t after() const { return after_; }
  void KeepAfter(uint64_t index) { after_ = index; }

  static constexpr uint64_t kNothing = UINT64_MAX;

 private:
  void Run(const Target& endpoint, const std::stop_token& stop) const;

  const uint64_t reader_;
  std::atomic<uint64_t> after_ = kNothing;
  std::vector<std::jthread> threads_;
};

}  // namespace bulkhead::ctl
