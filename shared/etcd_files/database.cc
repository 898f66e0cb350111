#include "shared/etcd_files/database.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <xxhash.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "proto/etcd/mvcc.pb.h"
#include "shared/api/parse.h"
#include "shared/base/status.h"
#include "shared/etcd_files/checksums.h"
#include "shared/etcd_files/schema.h"

namespace bulkhead::etcd_files {
namespace {

using Bytes = std::string_view;

constexpr std::pair<int, int> kNewestRelease = {3, 7};
constexpr uint64_t kDigestChunkBytes = 1 << 20;
constexpr uint64_t kSmallestPageBytes = 512;
constexpr size_t kShownBytesMax = 64;

std::string Shown(Bytes bytes) { return absl::CHexEscape(ToAbsl(bytes.substr(0, kShownBytesMax))); }

absl::Status CheckIsEtcds(const bolt::Reader& database) {
  if (database.Has(kMetaBucket)) return absl::OkStatus();
  return absl::DataLossError(database.file().path() +
                             " is a bbolt database, but not etcd's: it has no bucket \"meta\"");
}

// The major and minor numbers.
std::optional<std::pair<int, int>> ParseRelease(Bytes version) {
  const std::vector<std::string> parts = absl::StrSplit(ToAbsl(version), absl::MaxSplits('.', 2));
  std::pair<int, int> release;
  if (parts.size() < 2 || !absl::SimpleAtoi(parts[0], &release.first) ||
      !absl::SimpleAtoi(parts[1], &release.second)) {
    return std::nullopt;
  }
  return release;
}

absl::Status CheckRelease(const bolt::Reader& database, const std::string& version) {
  if (version.empty()) return absl::OkStatus();
  const std::optional<std::pair<int, int>> release = ParseRelease(version);
  if (!release) return DamagedRow(database, kMetaBucket, kStorageVersionKey);
  if (*release <= kNewestRelease) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      database.file().path(), " has etcd's storage version ", Shown(version),
      ", and this release reads only up to ", kNewestRelease.first, ".", kNewestRelease.second));
}

// Counts the keys whose last row is a put, among those whose hash falls in one part.
class LiveKeys {
 public:
  LiveKeys(uint64_t part, uint64_t parts) : part_(part), parts_(parts) {}

  // Nothing if the row is malformed.
  std::optional<RevisionKey> Add(Bytes key, Bytes value) {
    const std::optional<RevisionKey> revision = RevisionKey::Decode(key);
    if (!revision || !ParseMessage(value, record_)) return std::nullopt;
    const XXH128_hash_t hash = XXH3_128bits(record_.key().data(), record_.key().size());
    if (hash.low64 % parts_ != part_) return revision;
    if (revision->is_delete) {
      hashes_.erase({hash.low64, hash.high64});
    } else {
      hashes_.emplace(hash.low64, hash.high64);
    }
    return revision;
  }

  size_t count() const { return hashes_.size(); }
  void Clear() { hashes_ = {}; }

 private:
  const uint64_t part_;
  const uint64_t parts_;
  mvccpb::KeyValue record_;
  absl::flat_hash_set<std::pair<uint64_t, uint64_t>> hashes_;
};

}  // namespace

absl::Status DamagedRow(const bolt::Reader& database, Bytes bucket, Bytes key) {
  return absl::DataLossError(absl::StrCat(database.file().path(), " is damaged: the row \"",
                                          Shown(key), "\" of the bucket \"", Shown(bucket),
                                          "\" is malformed"));
}

uint32_t MinorOf(Bytes version) {
  const std::optional<std::pair<int, int>> release = ParseRelease(version);
  return release ? std::max(release->second, 0) : 0;
}

absl::StatusOr<Summary> Summary::Read(const bolt::Reader& database) {
  RETURN_IF_ERROR(CheckIsEtcds(database));
  Summary summary;
  // `take` says whether the row made sense.
  const auto read = [&](Bytes bucket, const auto& take) {
    return database.ForEach(bucket, [&](Bytes key, Bytes value) {
      return take(key, value) ? absl::OkStatus() : DamagedRow(database, bucket, key);
    });
  };
  const auto integer = [](Bytes value, uint64_t& number) {
    const std::optional<uint64_t> decoded = DecodeInteger(value);
    number = decoded.value_or(0);
    return decoded && number <= INT64_MAX;
  };
  RETURN_IF_ERROR(read(kMetaBucket, [&](Bytes key, Bytes value) {
    if (key == kConsistentIndexKey) return integer(value, summary.index);
    if (key == kTermKey) return integer(value, summary.term);
    if (key == kStorageVersionKey) summary.storage_version = value;
    if (key != kScheduledCompactionKey && key != kFinishedCompactionKey) return true;
    const std::optional<RevisionKey> mark = RevisionKey::Decode(value);
    if (mark) summary.compact_revision = std::max(summary.compact_revision, mark->revision);
    return mark.has_value();
  }));
  RETURN_IF_ERROR(CheckRelease(database, summary.storage_version));
  RETURN_IF_ERROR(read(kClusterBucket, [&](Bytes key, Bytes value) {
    if (key == kClusterVersionKey) summary.cluster_minor = MinorOf(value);
    return true;
  }));
  RETURN_IF_ERROR(read(kAuthBucket, [&](Bytes key, Bytes value) {
    if (key == kAuthRevisionKey) return integer(value, summary.auth_revision);
    if (key != kAuthEnabledKey) return true;
    summary.auth_enabled = value == "\1";
    return summary.auth_enabled || value == Bytes("\0", 1);
  }));
  RETURN_IF_ERROR(read(kMemberBucket, [&](Bytes key, Bytes value) {
    std::optional<Member> member = Member::FromJson(value);
    if (!member || ParseMemberId(key) != member->id) return false;
    summary.members.current.emplace(member->id, *member);
    return true;
  }));
  RETURN_IF_ERROR(read(kRemovedMemberBucket, [&](Bytes key, Bytes /*value*/) {
    const std::optional<uint64_t> id = ParseMemberId(key);
    if (id) summary.members.removed.insert(*id);
    return id.has_value();
  }));
  return summary;
}

bool HasDigest(uint64_t file_bytes) { return file_bytes % kSmallestPageBytes == Sha256::kBytes; }

absl::Status CheckDigest(const disk::InputFile& file, const ProgressFn& progress) {
  if (!HasDigest(file.size())) {
    return absl::DataLossError(
        "snapshot missing hash: " + file.path() +
        " is truncated, or was copied from a data directory and needs --skip-hash-check");
  }
  const uint64_t size = file.size() - Sha256::kBytes;
  Sha256 digest;
  std::string bytes;
  for (uint64_t offset = 0; offset < size; offset += bytes.size()) {
    progress(offset, size);
    RETURN_IF_ERROR(file.Read(offset, std::min(kDigestChunkBytes, size - offset), bytes));
    digest.Add(bytes);
  }
  progress(size, size);
  RETURN_IF_ERROR(file.Read(size, Sha256::kBytes, bytes));
  const std::string found = digest.Finish();
  if (found == bytes) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(file.path(), " is damaged: expected sha256 ",
                                          absl::BytesToHexString(bytes), ", got ",
                                          absl::BytesToHexString(found)));
}

absl::StatusOr<SnapshotStatus> SnapshotStatus::Read(const bolt::Reader& database,
                                                    const ProgressFn& progress,
                                                    uint64_t keys_in_memory_max) {
  RETURN_IF_ERROR(CheckIsEtcds(database));
  SnapshotStatus status{.bytes = database.bytes()};
  uint64_t done = 0;
  uint64_t rows = 0;
  bool overflowed = false;
  LiveKeys all(0, 1);
  RETURN_IF_ERROR(database.Check([&](const std::string& bucket, Bytes key, Bytes value) {
    status.hash = ExtendCrc32c(ExtendCrc32c(status.hash, key.empty() ? bucket : key), value);
    done += key.size() + value.size();
    progress(done, status.bytes);
    if (bucket == kMetaBucket && key == kStorageVersionKey) status.storage_version = value;
    if (bucket != kKeyBucket || key.empty()) return absl::OkStatus();
    const std::optional<RevisionKey> revision = all.Add(key, value);
    if (!revision) return DamagedRow(database, bucket, key);
    status.revision = revision->revision;
    ++rows;
    if (all.count() > keys_in_memory_max) {
      overflowed = true;
      all.Clear();
    }
    return absl::OkStatus();
  }));
  status.live_keys = overflowed ? 0 : all.count();
  all.Clear();
  const uint64_t parts = overflowed ? rows / keys_in_memory_max + 1 : 0;
  for (uint64_t part = 0; part < parts; ++part) {
    LiveKeys some(part, parts);
    RETURN_IF_ERROR(database.ForEach(kKeyBucket, [&](Bytes key, Bytes value) {
      return some.Add(key, value) ? absl::OkStatus() : DamagedRow(database, kKeyBucket, key);
    }));
    status.live_keys += some.count();
  }
  progress(status.bytes, status.bytes);
  return status;
}

}  // namespace bulkhead::etcd_files
