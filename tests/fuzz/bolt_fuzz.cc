// bbolt files: any rows at all in etcd's buckets, and then any changes to the pages that hold them.
// Links: etcd_file_builders

#include "daemons/applier/etcd/bolt_writer.h"
#include "shared/base/check.h"
#include "shared/bolt/format.h"
#include "shared/etcd_files/database.h"
#include "shared/etcd_files/schema.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/etcd_files/builders.h"
#include "tests/support/support.h"

namespace bulkhead::fuzz {
namespace {

constexpr uint64_t kPage = applier::BoltWriter::kPageBytes;
constexpr uint64_t kRowsMax = 40;
constexpr uint64_t kPaddingMax = 3000;

// Returns whether the input asked for any.
bool Damage(Input& input, std::string& file) {
  const bool any = !input.empty();
  while (!input.empty()) {
    const uint64_t page = input.Choice(file.size() / kPage);
    const uint64_t offset = page * kPage + input.Choice(kPage);
    const std::string_view bytes = input.Piece().substr(0, file.size() - offset);
    file.replace(offset, bytes.size(), bytes);
  }
  // Or no change to the meta page would get past its checksum.
  auto meta = bolt::Load<bolt::Meta>(std::string_view(file).substr(sizeof(bolt::PageHeader)));
  meta.checksum = bolt::ChecksumOf(meta);
  file.replace(sizeof(bolt::PageHeader), sizeof meta, bolt::BytesOf(meta));
  return any;
}

void CheckIsRefusal(const absl::Status& status) {
  CHECK(status.ok() || absl::IsDataLoss(status) || absl::IsFailedPrecondition(status));
}

void Run(std::string_view bytes) {
  static const test::TempDir kDir;
  Input input(bytes);
  test::BoltBuckets buckets;
  for (uint64_t rows = input.Choice(kRowsMax); rows > 0; --rows) {
    const std::string bucket(input.Piece());
    const std::string key(input.Piece());
    std::string value(input.Piece());
    value.append(input.Choice(kPaddingMax), ' ');
    if (!bucket.empty() && !key.empty()) buckets[bucket][key] = value;
  }
  std::string file = test::BoltFile(buckets);
  const bool damaged = Damage(input, file);
  test::Overwrite(kDir.path() + "/db", file);

  const auto reader = bolt::Reader::Open(kDir.path() + "/db");
  CheckIsRefusal(reader.status());
  CHECK(damaged || reader.ok());
  if (!reader.ok()) return;
  test::BoltBuckets found;
  size_t found_bytes = 0;
  const absl::Status status =
      reader->Check([&](const std::string& bucket, std::string_view key, std::string_view value) {
        test::BoltRows& rows = found[bucket];
        if (key.empty()) return absl::OkStatus();
        CHECK(rows.empty() || rows.rbegin()->first < key);
        rows.emplace(key, value);
        found_bytes += key.size() + value.size();
        return absl::OkStatus();
      });
  CheckIsRefusal(status);
  CHECK(found_bytes <= file.size());
  CHECK(damaged || (status.ok() && found == buckets));
  CheckIsRefusal(etcd_files::Summary::Read(*reader).status());
  CheckIsRefusal(etcd_files::SnapshotStatus::Read(
                     *reader, [](uint64_t, uint64_t) {}, 2)
                     .status());
}

std::vector<std::string> Seeds() {
  test::BoltBuckets buckets = test::EtcdDatabase(5, 2);
  buckets["auth"] = {{"authEnabled", "\1"}, {"authRevision", etcd_files::EncodeInteger(3)}};
  buckets["members_removed"]["f"] = "removed";
  buckets["meta"]["finishedCompactRev"] = etcd_files::RevisionKey{2}.Encode();
  for (int64_t revision = 2; revision < 8; ++revision) {
    // A key, and then spaces, which happen to be a valid field.
    buckets["key"][etcd_files::RevisionKey{revision, 0, revision == 7}.Encode()] =
        "\x0a\x01" + std::to_string(revision);
  }
  size_t count = 0;
  for (const auto& [bucket, rows] : buckets) count += rows.size();
  Script whole = Script().Number(count);
  for (const auto& [bucket, rows] : buckets) {
    for (const auto& [key, value] : rows) {
      whole.Piece(bucket).Piece(key).Piece(value).Number(bucket == "key" ? 1900 : 0);
    }
  }
  std::vector<std::string> seeds = {whole};
  for (uint64_t page = 0; page < 12; ++page) {
    for (const uint64_t offset : {10, 24, 48}) {
      seeds.push_back(Script(whole).Number(page).Number(offset).Piece("\x04"));
    }
  }
  return seeds;
}

const Target kTarget("bolt", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
