// Alone in its file, so that tests can link a later release's number in its place.

#include "shared/api/versions.h"

namespace bulkhead {

const uint32_t kClusterLevel = 1;

}  // namespace bulkhead
