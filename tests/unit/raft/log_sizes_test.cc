#include "daemons/raft/core/log_sizes.h"

#include <gtest/gtest.h>

#include "daemons/raft/core/log.h"

namespace bulkhead::raft {
namespace {

constexpr uint64_t kSpan = LogSizes::kSpanBytes;

// Four entries to a span.
LogSizes SizesUpTo(Index last) {
  LogSizes sizes;
  for (Index index = 1; index <= last; ++index) sizes.Add(index, kSpan / 4);
  return sizes;
}

TEST(LogSizesTest, MeasuresToWithinASpan) {
  const LogSizes sizes = SizesUpTo(42);
  EXPECT_EQ(sizes.Between(0, 42), 10 * kSpan);
  EXPECT_EQ(sizes.Between(8, 20), 3 * kSpan);
  EXPECT_EQ(sizes.Between(20, 8), 0);
  EXPECT_EQ(sizes.Before(42, 3 * kSpan), 28);
  EXPECT_EQ(sizes.Before(20, 3 * kSpan), 8);
  EXPECT_EQ(sizes.Before(42, 10 * kSpan), 0);
}

TEST(LogSizesTest, ForgetsWhatIsCutOrDropped) {
  LogSizes sizes = SizesUpTo(40);
  sizes.TruncatePrefix(8);
  EXPECT_EQ(sizes.Between(0, 40), 8 * kSpan);
  sizes.TruncateFrom(21);
  sizes.Add(21, 2 * kSpan);
  EXPECT_EQ(sizes.Between(0, 21), 5 * kSpan);
  sizes.TruncatePrefix(21);
  EXPECT_EQ(sizes.Between(0, 21), 0);
}

TEST(LogSizesTest, ALogHasNoRoomWhileTooMuchWaitsForTheStoresFlush) {
  Log::Contents contents{.term = 1, .last = 3};
  for (Index index = 1; index <= 3; ++index) contents.sizes.Add(index, kUnflushedBytesMax / 2);
  Log log(std::move(contents));
  log.CommitTo(1);
  EXPECT_TRUE(log.HasRoom());  // The store could not flush what is not committed.
  log.CommitTo(3);
  log.SetFlushed(1);
  EXPECT_FALSE(log.HasRoom());
  log.SetFlushed(2);
  EXPECT_TRUE(log.HasRoom());
}

}  // namespace
}  // namespace bulkhead::raft
