#pragma once

// The metrics that one program writes and another reads, for /debug/vars, `top` and `doctor`.
namespace bulkhead::metrics::names {

// The name under which the supervisor gives every daemon the board.
inline constexpr const char* kBoardFile = "metrics";

inline constexpr const char* kCommitted = "etcd_server_proposals_committed_total";
inline constexpr const char* kApplied = "etcd_server_proposals_applied_total";
inline constexpr const char* kIsLeader = "etcd_server_is_leader";
inline constexpr const char* kWalSync = "etcd_disk_wal_fsync_duration_seconds";
inline constexpr const char* kDiskWait = "bulkhead_disk_wait_seconds";
inline constexpr const char* kApplyLag = "bulkhead_apply_lag_seconds";
inline constexpr const char* kRecentLeaders = "bulkhead_raft_recent_leader_changes";
inline constexpr const char* kCrashes = "bulkhead_component_crashes_total";
inline constexpr const char* kLastCrash = "bulkhead_component_last_crash_timestamp_seconds";
inline constexpr const char* kDiskUsed = "bulkhead_disk_used_bytes";
inline constexpr const char* kDiskFree = "bulkhead_disk_free_bytes";
inline constexpr const char* kFollowerMatch = "bulkhead_raft_follower_match_index";

}  // namespace bulkhead::metrics::names
