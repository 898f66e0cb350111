#pragma once

namespace bulkhead {

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace bulkhead

// Stops the process when one of our own invariants is broken, in release builds too. Never use it
// on input from a client, a peer or a disk.
#define CHECK(condition)                        \
  (__builtin_expect(!!(condition), 1) ? (void)0 \
                                      : ::bulkhead::CheckFailed(#condition, __FILE__, __LINE__))
