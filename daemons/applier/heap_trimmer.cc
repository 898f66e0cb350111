#include "daemons/applier/heap_trimmer.h"

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "shared/base/heap.h"

namespace bulkhead::applier {
namespace {

constexpr Duration kInterval = std::chrono::milliseconds(50);
// A step is the budget divided by this. Trimming begins two steps short of the budget, since the
// heap grows between checks, and repeats after each further step of growth.
constexpr uint64_t kStepsPerBudget = 16;

}  // namespace

HeapTrimmer::HeapTrimmer(Host& host, uint64_t budget)
    : host_(host),
      statm_(open("/proc/self/statm", O_RDONLY | O_CLOEXEC)),
      step_(budget / kStepsPerBudget),
      threshold_(AnonymousBytes() + budget - 2 * step_) {
  // malloc_trim cannot take back what is kept at the top of a thread's own heap.
  KeepLargeBuffers(step_ / 2);
}

void HeapTrimmer::Tick(TimePoint now) {
  if (now < due_) return;
  due_ = now + kInterval;
  const uint64_t bytes = AnonymousBytes();
  after_trim_ = std::min(after_trim_, bytes);
  if (bytes <= std::max(threshold_, after_trim_ + step_)) return;
  due_ = TimePoint::max();
  // Not on a low-priority lane: malloc_trim locks the heap that the applier's thread uses.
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
