#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// What etcd keeps in its bbolt database. docs/formats.md has the table.
namespace bulkhead::etcd_files {

inline constexpr std::string_view kAlarmBucket = "alarm";
inline constexpr std::string_view kAuthBucket = "auth";
inline constexpr std::string_view kRoleBucket = "authRoles";
inline constexpr std::string_view kUserBucket = "authUsers";
inline constexpr std::string_view kClusterBucket = "cluster";
inline constexpr std::string_view kKeyBucket = "key";
inline constexpr std::string_view kLeaseBucket = "lease";
inline constexpr std::string_view kMemberBucket = "members";
inline constexpr std::string_view kRemovedMemberBucket = "members_removed";
inline constexpr std::string_view kMetaBucket = "meta";

inline constexpr std::string_view kAuthEnabledKey = "authEnabled";
inline constexpr std::string_view kAuthRevisionKey = "authRevision";
inline constexpr std::string_view kClusterVersionKey = "clusterVersion";
inline constexpr std::string_view kConfStateKey = "confState";
inline constexpr std::string_view kConsistentIndexKey = "consistent_index";
inline constexpr std::string_view kFinishedCompactionKey = "finishedCompactRev";
inline constexpr std::string_view kScheduledCompactionKey = "scheduledCompactRev";
inline constexpr std::string_view kStorageVersionKey = "storageVersion";
inline constexpr std::string_view kTermKey = "term";

// Of a cluster whose users and roles have never changed.
inline constexpr uint64_t kFirstAuthRevision = 1;

// Eight bytes, big-endian.
std::string EncodeInteger(uint64_t value);
std::optional<uint64_t> DecodeInteger(std::string_view bytes);

// A key of the bucket "key", or a compaction mark.
struct RevisionKey {
  static std::optional<RevisionKey> Decode(std::string_view bytes);
  void AppendTo(std::string& out) const;
  std::string Encode() const;

  int64_t revision = 0;
  int64_t sub = 0;
  bool is_delete = false;
};

}  // namespace bulkhead::etcd_files
