#pragma once

// The metrics that one program writes and another reads, for /debug/vars and `bulkheadctl top`.
namespace bulkhead::metrics::names {

// The name under which the supervisor gives every daemon the board.
inline constexpr const char* kBoardFile = "metrics";

inline constexpr const char* kCommitted = "etcd_server_proposals_committed_total";
inline constexpr const char* kApplied = "etcd_server_proposals_applied_total";
inline constexpr const char* kIsLeader = "etcd_server_is_leader";
inline constexpr const char* kWalSync = "etcd_disk_wal_fsync_duration_seconds";
inline constexpr const char* kDiskWait = "bulkhead_disk_wait_seconds";
inline constexpr const char* kFollowerMatch = "bulkhead_raft_follower_match_index";

}  // namespace bulkhead::metrics::names
