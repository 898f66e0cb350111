#include "shared/base/check.h"

#include <cstdio>
#include <cstdlib>

namespace bulkhead {

void CheckFailed(const char* condition, const char* file, int line) {
  // Not through the log: its queue would die with the process.
  (void)std::fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

}  // namespace bulkhead
