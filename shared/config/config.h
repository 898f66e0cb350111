#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "shared/base/time.h"
#include "shared/config/log_rotation.h"
#include "shared/config/tls.h"

namespace bulkhead {

// A member's settings after the supervisor has checked and resolved them. Each is named after its
// flag. URLs are valid and in canonical form; directories are absolute, and exist.
struct Config {
  // How long a request may wait for the cluster.
  Duration RequestTimeout() const { return std::chrono::seconds(5) + 2 * election_timeout; }
  // A lease must outlast an election.
  std::chrono::seconds LeaseTtlMin() const {
    return std::chrono::ceil<std::chrono::seconds>(election_timeout * 3 / 2);
  }
  // The largest message that a client may send.
  uint64_t MessageBytesMax() const { return max_request_bytes + (512 << 10); }

  std::string name = "default";
  std::string data_dir;
  std::string wal_dir;    // The WAL writer owns the files there that end in ".seg" or ".tmp".
  std::string store_dir;  // The applier owns everything there.

  std::vector<std::string> initial_advertise_peer_urls;
  std::vector<std::string> advertise_client_urls;
  std::map<std::string, std::vector<std::string>> initial_cluster;  // Peer URLs by name.
  std::string initial_cluster_token = "etcd-cluster";
  bool join_existing = false;  // --initial-cluster-state=existing
  // Cleared for a restarted daemon once the member has been ready.
  bool force_new_cluster = false;
  bool strict_reconfig_check = true;
  uint64_t max_learners = 1;
  bool set_member_local_addr = false;  // A feature gate.
  std::string v2_deprecation = "write-only";

  Duration heartbeat_interval = std::chrono::milliseconds(100);
  Duration election_timeout = std::chrono::milliseconds(1000);
  bool initial_election_tick_advance = true;
  bool pre_vote = true;
  Duration disk_stall_timeout = std::chrono::seconds(1);
  Duration batch_delay_max = std::chrono::milliseconds(2);
  uint64_t snapshot_count = 10000;
  uint64_t snapshot_catchup_entries = 5000;
  bool unsafe_no_fsync = false;

  int64_t quota_backend_bytes = int64_t{2} << 30;  // Negative for no quota.
  uint64_t store_memory_bytes = 0;                 // 0 lets the applier choose.
  // At most one of these two is above zero.
  Duration auto_compaction_period{};
  int64_t auto_compaction_revisions = 0;
  bool lease_checkpoint = false;  // Feature gates.
  bool stop_grpc_service_on_defrag = false;
  Duration lease_checkpoint_interval = std::chrono::minutes(5);

  uint64_t max_txn_ops = 128;
  uint64_t max_request_bytes = 1572864;
  uint64_t max_concurrent_streams = UINT32_MAX;
  Duration grpc_keepalive_min_time = std::chrono::seconds(5);
  Duration grpc_keepalive_interval = std::chrono::hours(2);
  Duration grpc_keepalive_timeout = std::chrono::seconds(20);
  Duration watch_progress_notify_interval = std::chrono::minutes(10);
  bool enable_grpc_gateway = true;
  std::vector<std::string> cors;
  std::vector<std::string> host_whitelist;

  TlsConfig client_tls;
  TlsConfig peer_tls;
  std::string auth_token = "simple";
  Duration auth_token_ttl = std::chrono::seconds(300);
  uint64_t bcrypt_cost = 10;

  // Each is for one front end.
  uint64_t max_connections = 50'000;
  uint64_t max_watchers = 2'000'000;
  uint64_t max_inflight_bytes = 512 << 20;

  bool initial_corrupt_check = false;  // Feature gates.
  bool compact_hash_check = true;
  Duration corrupt_check_time{};  // Zero for never.
  Duration compact_hash_check_time = std::chrono::minutes(1);
  bool mend_store = true;
  Duration downgrade_check_time = std::chrono::seconds(5);

  std::string log_level = "info";
  Duration warning_apply_duration = std::chrono::milliseconds(100);
  Duration warning_unary_request_duration = std::chrono::milliseconds(300);
  std::string audit_log;
  bool audit_log_reads = false;
  LogRotation audit_log_rotation{.backups_max = 10};
  bool extensive_metrics = false;  // --metrics=extensive
  bool enable_distributed_tracing = false;
  std::string distributed_tracing_address = "localhost:4317";
  std::string distributed_tracing_service_name = "etcd";
  std::string distributed_tracing_instance_id;
  uint64_t distributed_tracing_sampling_rate = 0;  // Per million.

  // The member has published its name and served clients since the supervisor started.
  bool member_was_ready = false;
};

// Copies the settings that a reload changes in running daemons.
inline void CopyLiveSettings(const Config& from, Config& to) {
  to.warning_apply_duration = from.warning_apply_duration;
  to.warning_unary_request_duration = from.warning_unary_request_duration;
  to.audit_log = from.audit_log;
  to.audit_log_reads = from.audit_log_reads;
  to.audit_log_rotation = from.audit_log_rotation;
}

}  // namespace bulkhead
