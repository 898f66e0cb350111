#pragma once

#include "tests/e2e/harness/cluster.h"

namespace bulkhead::e2e {

// Flags that make a member flush its store and cut its log as often as it can.
Words ShortLog();

// The index up to which a member has cut its log, or 0 if its files changed while they were read.
uint64_t LogMark(const Member& member);

// Writes to the key "filler" until the others' logs lack what `absent` needs next. Returns the last
// revision.
int64_t LeaveBehind(Cluster& cluster, Client& client, const Member& absent);

}  // namespace bulkhead::e2e
