#pragma once

#include <cstdint>

namespace bulkhead {

// A non-zero number from the kernel's generator, for ids and seeds.
uint64_t RandomId();

}  // namespace bulkhead
