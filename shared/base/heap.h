#pragma once

#include <cstdint>

namespace bulkhead {

// Has malloc keep freed memory, so that large requests reuse each other's buffers. By default it
// returns them to the kernel, and faulting them in again triples the cost of a large read. Each
// thread's heap keeps up to 8 MiB, or `bytes_max` if that is less.
void KeepLargeBuffers(uint64_t bytes_max = UINT64_MAX);

}  // namespace bulkhead
