#include "daemons/raft/core/log_sizes.h"

#include <gtest/gtest.h>

#include "daemons/raft/core/log.h"
#include "tests/unit/raft/literals.h"

namespace bulkhead::raft {
namespace {

constexpr uint64_t kSpan = LogSizes::kSpanBytes;

// Four entries to a span.
LogSizes SizesUpTo(Index last) {
  LogSizes sizes;
  for (Index index = 1_index; index <= last; ++index) sizes.Add(index, kSpan / 4);
  return sizes;
}

TEST(LogSizesTest, MeasuresToWithinASpan) {
  const LogSizes sizes = SizesUpTo(42_index);
  EXPECT_EQ(sizes.Between(0_index, 42_index), 10 * kSpan);
  EXPECT_EQ(sizes.Between(8_index, 20_index), 3 * kSpan);
  EXPECT_EQ(sizes.Between(20_index, 8_index), 0);
  EXPECT_EQ(sizes.Before(42_index, 3 * kSpan), 28_index);
  EXPECT_EQ(sizes.Before(20_index, 3 * kSpan), 8_index);
  EXPECT_EQ(sizes.Before(42_index, 10 * kSpan), 0_index);
}

TEST(LogSizesTest, ForgetsWhatIsTruncated) {
  LogSizes sizes = SizesUpTo(40_index);
  sizes.TruncatePrefix(8_index);
  EXPECT_EQ(sizes.Between(0_index, 40_index), 8 * kSpan);
  sizes.TruncateFrom(21_index);
  sizes.Add(21_index, 2 * kSpan);
  EXPECT_EQ(sizes.Between(0_index, 21_index), 5 * kSpan);
  sizes.TruncatePrefix(21_index);
  EXPECT_EQ(sizes.Between(0_index, 21_index), 0);
}

TEST(LogSizesTest, ALogHasNoRoomWhileTooMuchWaitsForTheStoresFlush) {
  Log::Contents contents{.term = 1_term, .last = 3_index};
  for (Index index = 1_index; index <= 3_index; ++index)
    contents.sizes.Add(index, kUnflushedBytesMax / 2);
  Log log(std::move(contents));
  log.CommitTo(1_index);
  EXPECT_TRUE(log.HasRoom());  // The store could not flush what is not committed.
  log.CommitTo(3_index);
  log.SetFlushed(1_index);
  EXPECT_FALSE(log.HasRoom());
  log.SetFlushed(2_index);
  EXPECT_TRUE(log.HasRoom());
}

}  // namespace
}  // namespace bulkhead::raft
