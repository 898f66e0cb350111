#include <absl/strings/str_format.h>
#include <gmock/gmock.h>

#include <boost/crc.hpp>
#include <random>

#include "daemons/applier/etcd/bolt_writer.h"
#include "proto/etcd/mvcc.pb.h"
#include "shared/bolt/reader.h"
#include "shared/etcd_files/checksums.h"
#include "shared/etcd_files/database.h"
#include "shared/etcd_files/schema.h"
#include "tests/support/etcd_files/builders.h"
#include "tests/support/support.h"

namespace bulkhead::bolt {
namespace {

using test::BoltBuckets;
using testing::HasSubstr;

constexpr size_t kPage = applier::BoltWriter::kPageBytes;

class BoltTest : public testing::Test {
 protected:
  absl::StatusOr<Reader> Open(std::string_view bytes) {
    test::Overwrite(dir_.path() + "/db", bytes);
    return Reader::Open(dir_.path() + "/db");
  }

  absl::StatusOr<BoltBuckets> ReadAll(std::string_view bytes) {
    const auto reader = Open(bytes);
    if (!reader.ok()) return reader.status();
    BoltBuckets buckets;
    absl::Status status =
        reader->Check([&](const std::string& bucket, std::string_view key, std::string_view value) {
          test::BoltRows& rows = buckets[bucket];
          if (!key.empty()) rows.emplace(key, value);
          return absl::OkStatus();
        });
    if (!status.ok()) return status;
    return buckets;
  }

  static BoltBuckets Rows(size_t count, size_t key_bytes, size_t value_bytes) {
    BoltBuckets buckets = {{"b", {}}};
    for (size_t i = 0; i < count; ++i) {
      buckets["b"][absl::StrFormat("%0*d", key_bytes, i)] = std::string(value_bytes, 'v');
    }
    return buckets;
  }

  test::TempDir dir_;
};

TEST_F(BoltTest, ReadsWhatItWrote) {
  for (const uint64_t seed : test::Seeds(10)) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto bytes = [&](int bits) { return random() % (uint64_t{1} << random() % bits); };
    BoltBuckets buckets = {{"huge", {{"a", "1"}, {"b", std::string(3 << 20, 'h')}, {"c", ""}}}};
    for (int bucket = 0; bucket < 4; ++bucket) {
      test::BoltRows& rows = buckets[std::to_string(random())];
      for (size_t count = bytes(12); count > 0; --count) {
        rows[std::to_string(random()) + std::string(bytes(14), 'k')] = std::string(bytes(15), 'v');
      }
    }
    EXPECT_TRUE(ReadAll(test::BoltFile(buckets)).value() == buckets);
  }
}

TEST_F(BoltTest, GivesEveryBranchTwoChildren) {
  for (size_t count = 0; count < 150; ++count) {
    const std::string file = test::BoltFile(Rows(count, 1300, 1300));
    for (size_t page = kMetaPages; page * kPage < file.size();) {
      const auto header = Load<PageHeader>(std::string_view(file).substr(page * kPage));
      ASSERT_FALSE(header.kind == PageKind::kBranch && header.count < 2) << count << " rows";
      page += 1 + header.overflow;
    }
  }
}

TEST_F(BoltTest, WastesLittleAtAnySizeOfValue) {
  for (const size_t size : {300, 1400, 2100, 4100, 9000}) {
    EXPECT_LT(test::BoltFile(Rows(1000, 17, size)).size(), 1000 * (size + 33) * 6 / 5) << size;
  }
}

TEST_F(BoltTest, UsesTheOtherMetaPageIfOneIsTorn) {
  const BoltBuckets buckets = Rows(10, 5, 5);
  for (const size_t page : {0, 1}) {
    std::string file = test::BoltFile(buckets);
    file[page * kPage + 40] ^= 1;
    EXPECT_EQ(ReadAll(file).value(), buckets);
    file[(1 - page) * kPage + 40] ^= 1;
    EXPECT_THAT(ReadAll(file).status().ToString(), HasSubstr("its start is damaged"));
  }
}

TEST_F(BoltTest, NamesEachKindOfDamage) {
  // Pages 3 to 5 are leaves of two rows, and page 6 is their branch.
  const std::string good = test::BoltFile(Rows(6, 4, 2000));
  constexpr size_t kBranch = 6 * kPage + sizeof(PageHeader);
  constexpr size_t kChild = offsetof(BranchElement, child);
  const auto with = [&](size_t offset, char byte) {
    return ReadAll(std::string(good).replace(offset, 1, 1, byte)).status().ToString();
  };
  EXPECT_THAT(with(3 * kPage, 4), HasSubstr("page 3 has another page's number"));
  EXPECT_THAT(with(3 * kPage + 8, 9), HasSubstr("page 3 is neither a branch nor a leaf"));
  EXPECT_THAT(with(3 * kPage + 16, 1), HasSubstr("page 3 has a row of the wrong kind"));
  EXPECT_THAT(with(3 * kPage + 20, 0), HasSubstr("page 3 has a malformed element"));
  EXPECT_THAT(with(3 * kPage + 30, 1), HasSubstr("page 3 points past its end"));
  EXPECT_THAT(with(4 * kPage + 51, '1'), HasSubstr("page 4 has a key out of order"));
  EXPECT_THAT(with(kBranch + kChild, 6), HasSubstr("page 6 has two uses"));
  EXPECT_THAT(with(kBranch + kChild, 99), HasSubstr("page 99 is named but does not exist"));
  EXPECT_THAT(with(6 * kPage + 10, 2), HasSubstr("page 5 is neither used nor free"));
  EXPECT_THAT(ReadAll(good.substr(0, good.size() - 1)).status().ToString(), HasSubstr("truncated"));
}

TEST_F(BoltTest, CountsLiveKeysInAnyAmountOfMemory) {
  BoltBuckets buckets = test::EtcdDatabase(1, 1);
  for (int64_t revision = 2; revision < 302; ++revision) {
    mvccpb::KeyValue record;
    record.set_key(std::to_string(revision % 100));
    const etcd_files::RevisionKey key{revision, 0, /*is_delete=*/revision >= 272};
    buckets["key"][key.Encode()] = record.SerializeAsString();
  }
  const auto reader = Open(test::BoltFile(buckets));
  ASSERT_OK(reader);
  for (const uint64_t room : {7, 99, 100}) {
    const auto status = etcd_files::SnapshotStatus::Read(
        *reader, [](uint64_t, uint64_t) {}, room);
    EXPECT_EQ(status.value().live_keys, 70U);
  }
}

TEST(Crc32cTest, ContinuesFromAnEarlierSum) {
  using etcd_files::ExtendCrc32c;
  EXPECT_EQ(ExtendCrc32c(ExtendCrc32c(0, "1234"), "56789"), 0xE3069283);
}

TEST(Crc32cTest, JoinsTheSumsOfTwoParts) {
  using etcd_files::ExtendCrc32c;
  for (const size_t size : {0, 1, 9, 1023, 1024, 1025, 4095, 4096, 4097, 5000, 20000}) {
    const std::string next(size, 'x');
    EXPECT_EQ(etcd_files::JoinCrc32c(ExtendCrc32c(0, "first"), ExtendCrc32c(0, next), size),
              ExtendCrc32c(0, "first" + next));
  }
}

// ISA-L has different code for short, middling and long buffers.
TEST(Crc32cTest, AgreesWithBoostAtEachLengthAndAlignment) {
  std::mt19937_64 random(test::Seeds(1).front());
  std::string bytes(20'000, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  for (size_t size = 0; size + 16 < bytes.size(); size += 1 + size / 300) {
    const size_t start = size % 16;
    boost::crc_optimal<32, 0x1EDC6F41, UINT32_MAX, UINT32_MAX, true, true> expected;
    expected.process_bytes(bytes.data(), start);
    const uint32_t before = expected.checksum();
    expected.process_bytes(bytes.data() + start, size);
    ASSERT_EQ(etcd_files::ExtendCrc32c(before, std::string_view(bytes).substr(start, size)),
              expected.checksum())
        << size;
  }
}

TEST(Crc32cTest, WholeWordsGiveTheSameSumAsSingleBytes) {
  std::string bytes;
  for (uint32_t crc = 0; bytes.size() < 40;) {
    bytes.push_back(static_cast<char>(37 * bytes.size()));
    crc = etcd_files::ExtendCrc32c(crc, bytes.substr(bytes.size() - 1));
    EXPECT_EQ(etcd_files::ExtendCrc32c(0, bytes), crc);
  }
}

}  // namespace
}  // namespace bulkhead::bolt
