#include "shared/priority/batch_policy.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "shared/base/check.h"
#include "shared/priority/kernel.h"

namespace bulkhead::priority {
namespace {

thread_local bool tried = false;     // The switch has been tried since it was last undone.
thread_local bool switched = false;  // It was made.

bool SwitchPolicy(int from, int to) {
  const sched_param no_priority{};
  return sched_getscheduler(0) == from && sched_setscheduler(0, to, &no_priority) == 0;
}

// The other threads never get SCHED_BATCH from us. If they all have it, an operator has given it
// to the whole process.
bool OperatorChoseBatch() {
  const std::vector<pid_t> threads = ThreadsOf(getpid());
  return threads.size() > 1 && std::ranges::all_of(threads, [](pid_t thread) {
           return sched_getscheduler(thread) == SCHED_BATCH;
         });
}

void UndoSwitch() {
  tried = false;
  if (std::exchange(switched, false) && !OperatorChoseBatch())
    SwitchPolicy(SCHED_BATCH, SCHED_OTHER);
}

}  // namespace

void UseBatchPolicy(bool wanted) {
  if (wanted == tried) return;
  if (!wanted) return UndoSwitch();
  static const bool hooked = pthread_atfork(UndoSwitch, nullptr, nullptr) == 0;
  tried = true;
  switched = hooked && SwitchPolicy(SCHED_OTHER, SCHED_BATCH);
}

}  // namespace bulkhead::priority

// The kernel offers no way to keep SCHED_BATCH from a new thread: SCHED_RESET_ON_FORK resets only
// the real-time policies, and would discard a negative nice value. So any program that links this
// file has its calls of pthread_create come here first, its libraries' calls too.
// NOLINTBEGIN(readability-identifier-naming): POSIX, the linker and the sanitizers name them.
#ifdef BULKHEAD_STATIC

extern "C" decltype(pthread_create) __real_pthread_create;

extern "C" int __wrap_pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                                     void* (*start)(void*), void* argument) noexcept {
  bulkhead::priority::UndoSwitch();
  return __real_pthread_create(thread, attributes, start, argument);
}

#else

// A sanitizer's own pthread_create, which dlsym cannot find if it is linked statically. Else null.
extern "C" [[gnu::weak]] int __interceptor_pthread_create(pthread_t*, const pthread_attr_t*,
                                                          void* (*)(void*), void*) noexcept;

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*start)(void*), void* argument) noexcept {
  static const auto next =
      __interceptor_pthread_create != nullptr
          ? __interceptor_pthread_create
          : reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  CHECK(next != nullptr);
  bulkhead::priority::UndoSwitch();
  return next(thread, attributes, start, argument);
}

#endif
// NOLINTEND(readability-identifier-naming)
