#pragma once

// On NFS, a lock on a directory excludes only the processes of one host. Whoever locks a member's
// directories therefore locks these files too.
namespace bulkhead::disk {

inline constexpr const char* kMemberLockFile = "member/lock";  // In the data directory.
inline constexpr const char* kLogLockFile = "log.lock";        // In the log's directory.

}  // namespace bulkhead::disk
