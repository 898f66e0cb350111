#include "shared/base/heap.h"

#include <malloc.h>

namespace bulkhead {

void KeepLargeBuffers() {
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
}

}  // namespace bulkhead
