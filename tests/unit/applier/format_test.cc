// The bytes that release 0.1.0 writes, and layouts that no release has written.

#include "daemons/applier/store/format.h"

#include <gtest/gtest.h>

#include <string_view>

namespace bulkhead::applier {
namespace {

using std::string_view_literals::operator""sv;

TEST(FormatTest, ChangesKeepTheirReleasedBytes) {
  const auto put = "\2\5\1\x30\7\xde\xad\xbe\xefk"sv;
  const auto deletion = "\1\5\1\x30k"sv;
  const auto bump = "\0\0\0\0"sv;
  for (const std::string_view bytes : {put, deletion, bump}) {
    Change change;
    ASSERT_TRUE(change.Decode(bytes));
    EXPECT_EQ(change.is_put(), bytes == put);
    EXPECT_EQ(change.is_bump(), bytes == bump);
    EXPECT_EQ(change.checksum.crc, bytes == put ? 0xdeadbeef : 0);
    std::string encoded;
    change.Encode(encoded);
    EXPECT_EQ(encoded, bytes);
  }
}

TEST(FormatTest, APutWithoutAChecksumIsMalformed) { EXPECT_FALSE(Change().Decode("\0\0\0\0k"sv)); }

TEST(FormatTest, ProgressIsEitherTheReleasedRowOrAWholeOne) {
  constexpr size_t kReleasedFields = 11;
  const Progress written{.applied_index = 9,
                         .compact_revision = 1,
                         .logical_bytes = 1,
                         .purge = {1, 1, {}},
                         .keys = 3,
                         .key_counts_revision = 4};
  std::string row;  // One byte for each field.
  written.Encode(row);
  for (size_t size = 0; size <= row.size(); ++size) {
    EXPECT_EQ(Progress().Decode(row.substr(0, size)), size == kReleasedFields || size == row.size())
        << size;
  }
  Progress released;
  ASSERT_TRUE(released.Decode(row.substr(0, kReleasedFields)));
  EXPECT_EQ(released.keys, 3);
  EXPECT_EQ(released.key_counts_revision, 4);
  EXPECT_EQ(released.untrusted_logins_up_to, 9);
}

}  // namespace
}  // namespace bulkhead::applier
