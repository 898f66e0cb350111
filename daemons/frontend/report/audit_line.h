#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <google/protobuf/message.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The lines of the audit log, which docs/audit.md describes.
namespace bulkhead::frontend {

// A longer key or name is cut.
inline constexpr size_t kAuditedTextBytesMax = 1024;
// More keys than a Txn may have by default.
inline constexpr size_t kAuditedKeysMax = 1 << 16;
// A call that had no effect lists only its first keys, so that it cannot push much out of the log.
inline constexpr size_t kRefusedKeysBytesMax = 2048;

struct AuditLine {
  // Takes from a request its keys, and the fields that say what it is about. Only fields on a list
  // are looked at, so no value or password can get in.
  void Describe(const google::protobuf::Message& request);
  void KeepFirstKeys();
  // One line of JSON, with its newline.
  void AppendTo(std::string& out) const;

  absl::Time time;
  std::string operation;
  std::string address;
  std::string user;
  std::string common_name;
  bool writes = false;
  std::string keys;  // The elements of a JSON array.
  size_t key_count = 0;
  size_t keys_listed = 0;
  size_t first_keys = 0;  // What KeepFirstKeys leaves.
  size_t first_keys_bytes = 0;
  std::string target;  // The members of a JSON object.
  absl::Status result;
  int64_t revision = 0;
  std::optional<bool> succeeded;  // Of a Txn.
  uint64_t created_id = 0;        // Of a lease or a member.
};

// Says that lines are missing. `lost` is empty if their number is not known.
std::string GapLine(absl::Time now, std::optional<uint64_t> lost, absl::Time since,
                    std::string_view reason);

}  // namespace bulkhead::frontend
