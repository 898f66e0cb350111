#pragma once

namespace bulkhead::priority {

// Puts the calling thread under SCHED_BATCH, or takes it back to SCHED_OTHER. Call it in every turn
// of a loop: it makes a system call only for a change. A refusal by the kernel is ignored.
//
// An operator's policy is left alone. Only a thread under SCHED_OTHER is switched, and only a
// switch made here is undone. One choice cannot be seen: SCHED_BATCH given to this thread alone
// (chrt without --all-tasks) while it is switched.
//
// The policy is not inherited. pthread_create and fork, whichever library calls them, first undo
// the switch, and the next call here makes it again. posix_spawn and vfork have no such hook, so
// start programs with subprocess::Start.
void UseBatchPolicy(bool wanted);

}  // namespace bulkhead::priority
