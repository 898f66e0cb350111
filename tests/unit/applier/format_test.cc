// The bytes that release 0.1.0 writes, and layouts that no release has written.

#include "daemons/applier/store/format.h"

#include <gtest/gtest.h>

#include <string_view>

#include "daemons/applier/store/format1.h"

namespace bulkhead::applier {
namespace {

using std::string_view_literals::operator""sv;

TEST(FormatTest, ChangesKeepTheirReleasedBytes) {
  const auto put = "\2\5\1\x30\7\xde\xad\xbe\xefk"sv;
  const auto deletion = "\1\5\1\x30k"sv;
  const auto bump = "\0\0\0\0"sv;
  for (const std::string_view bytes : {put, deletion, bump}) {
    Change change;
    ASSERT_TRUE(format1::DecodeChange(bytes, change));
    EXPECT_EQ(change.is_put(), bytes == put);
    EXPECT_EQ(change.is_bump(), bytes == bump);
    EXPECT_EQ(change.record.crc, bytes == put ? 0xdeadbeef : 0);
    std::string encoded;
    change.record.key = change.key;
    change.record.mod_revision = change.record.version = 1;  // So that its size is 7.
    format1::EncodeChange(change, encoded);
    EXPECT_EQ(encoded, bytes);
  }
}

TEST(FormatTest, APutWithoutAChecksumIsMalformed) {
  Change change;
  EXPECT_FALSE(format1::DecodeChange("\0\0\0\0k"sv, change));
}

TEST(FormatTest, Format2KeepsItsBytes) {
  const std::string large(kSmallValueBytesMax + 1, 'v');
  Change change{.key = "k", .replaced = {5, 1}, .replaced_bytes = 48, .replaced_is_large = true};
  change.record = {.key = "k",
                   .create_revision = 4,
                   .mod_revision = 6,
                   .sub = 2,
                   .version = 3,
                   .value = "v",
                   .lease = 7,
                   .value_size = 1,
                   .crc = 0xdeadbeef};
  const auto encode = [&] {
    std::string row;
    change.Encode(row);
    EXPECT_TRUE(Change().Decode(row));
    return row;
  };
  EXPECT_EQ(encode(), "\2\5\1\x30\1k\6\2\2\3\7\1\xde\xad\xbe\xefv"sv);
  change.record.value = large;
  change.record.value_size = large.size();
  EXPECT_EQ(encode(), "\2\5\1\x30\1k\6\2\2\3\7\x81\4\xde\xad\xbe\xef"sv);
  change.is_delete = true;
  EXPECT_EQ(encode(), "\3\5\1\x30\1k"sv);
}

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
