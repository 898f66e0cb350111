#include "daemons/applier/heap_trimmer.h"

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>

namespace bulkhead::applier {
namespace {

constexpr Duration kInterval = std::chrono::milliseconds(50);
// It trims again after this fraction of the budget in growth. It begins two such steps short of the
// budget, since the heap grows on between looks.
constexpr uint64_t kStepsPerBudget = 16;

}  // namespace

HeapTrimmer::HeapTrimmer(Host& host, uint64_t budget)
    : host_(host),
      statm_(open("/proc/self/statm", O_RDONLY | O_CLOEXEC)),
      step_(budget / kStepsPerBudget),
      threshold_(AnonymousBytes() + budget - 2 * step_) {}

void HeapTrimmer::Tick(TimePoint now) {
  if (now < due_) return;
  due_ = now + kInterval;
  const uint64_t bytes = AnonymousBytes();
  after_trim_ = std::min(after_trim_, bytes);
  if (bytes <= std::max(threshold_, after_trim_ + step_)) return;
  due_ = TimePoint::max();
  // Not on a thread of low priority, since it holds the lock of the applier's heap.
  host_.Run(
      Lane::kFlush, [] { malloc_trim(0); },
      [this] {
        after_trim_ = AnonymousBytes();
        due_ = host_.Now() + kInterval;
      });
}

uint64_t HeapTrimmer::AnonymousBytes() const {
  std::array<char, 256> text{};
  if (pread(statm_.get(), text.data(), text.size() - 1, 0) <= 0) return 0;
  uint64_t mapped = 0;
  uint64_t resident = 0;
  uint64_t shared = 0;
  std::istringstream(text.data()) >> mapped >> resident >> shared;
  return (resident - std::min(resident, shared)) * sysconf(_SC_PAGESIZE);
}

}  // namespace bulkhead::applier
