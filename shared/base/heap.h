#pragma once

namespace bulkhead {

// Has malloc keep a few MiB of freed memory, so that large requests reuse each other's buffers. By
// default it returns them to the kernel, and faulting them in again triples the cost of a large
// read.
void KeepLargeBuffers();

}  // namespace bulkhead
