#include "shared/base/random.h"

#include <sys/random.h>

#include <cerrno>

#include "shared/base/check.h"

namespace bulkhead {

uint64_t RandomId() {
  uint64_t id = 0;
  while (id == 0) CHECK(getrandom(&id, sizeof id, 0) == sizeof id || errno == EINTR);
  return id;
}

}  // namespace bulkhead
