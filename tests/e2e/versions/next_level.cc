#include "shared/api/versions.h"

namespace bulkhead {

const uint32_t kClusterLevel = 2;

}  // namespace bulkhead
