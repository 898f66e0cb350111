#include "shared/base/heap.h"

#include <malloc.h>

#include <algorithm>

namespace bulkhead {

void KeepLargeBuffers(uint64_t bytes_max) {
  const auto kept = static_cast<int>(std::min<uint64_t>(bytes_max, 8 << 20));
  mallopt(M_MMAP_THRESHOLD, kept / 2);
  mallopt(M_TRIM_THRESHOLD, kept);
}

}  // namespace bulkhead
