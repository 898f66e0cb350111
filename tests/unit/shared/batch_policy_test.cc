#include "shared/priority/batch_policy.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "shared/priority/kernel.h"

namespace bulkhead::priority {
namespace {

int Policy() { return sched_getscheduler(0); }

void SetPolicy(pid_t thread, int policy) {
  const sched_param no_priority{};
  ASSERT_EQ(sched_setscheduler(thread, policy, &no_priority), 0);
}

class BatchPolicy : public testing::Test {
 protected:
  void SetUp() override {
    if (Policy() != SCHED_OTHER) GTEST_SKIP() << "the tests run under another policy";
  }
};

// Each test changes the policy of a thread of its own, since SCHED_IDLE cannot be left without a
// privilege.
void OnNewThread(void (*body)()) { std::thread(body).join(); }

TEST_F(BatchPolicy, IsNotInheritedByAThreadOrAChild) {
  OnNewThread([] {
    UseBatchPolicy(true);
    ASSERT_EQ(Policy(), SCHED_BATCH);
    // std::thread calls pthread_create from a shared library, as ZeroMQ does.
    EXPECT_EQ(std::async(std::launch::async, Policy).get(), SCHED_OTHER);

    UseBatchPolicy(true);
    ASSERT_EQ(Policy(), SCHED_BATCH);
    const pid_t child = fork();
    if (child == 0) _exit(Policy());
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, W_EXITCODE(SCHED_OTHER, 0));

    UseBatchPolicy(true);
    ASSERT_EQ(Policy(), SCHED_BATCH);
    UseBatchPolicy(false);
    EXPECT_EQ(Policy(), SCHED_OTHER);
  });
}

TEST_F(BatchPolicy, KeepsAndPassesOnAPolicyThatWasSetBefore) {
  OnNewThread([] {
    for (const int policy : {SCHED_BATCH, SCHED_IDLE}) {
      SetPolicy(0, policy);
      for (const bool wanted : {true, false}) {
        UseBatchPolicy(wanted);
        EXPECT_EQ(Policy(), policy);
        EXPECT_EQ(std::async(std::launch::async, Policy).get(), policy);
      }
    }
  });
}

TEST_F(BatchPolicy, KeepsAPolicyThatWasSetMeanwhile) {
  OnNewThread([] {
    UseBatchPolicy(true);
    for (const pid_t thread : ThreadsOf(getpid())) SetPolicy(thread, SCHED_BATCH);
    UseBatchPolicy(false);
    EXPECT_EQ(Policy(), SCHED_BATCH);
    for (const pid_t thread : ThreadsOf(getpid())) SetPolicy(thread, SCHED_OTHER);

    UseBatchPolicy(true);
    SetPolicy(0, SCHED_IDLE);
    UseBatchPolicy(false);
    EXPECT_EQ(Policy(), SCHED_IDLE);
  });
}

}  // namespace
}  // namespace bulkhead::priority
