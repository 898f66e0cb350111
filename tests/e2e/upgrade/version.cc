// Linked ahead of shared/base/version.cc, which the linker then leaves out.

#include "shared/base/version.h"

namespace bulkhead {

const char* const kVersion = BULKHEAD_VERSION "-next";

}  // namespace bulkhead
