#include "shared/control/protocol.h"

#include "shared/control/codec.h"
#include "shared/tls/material.h"

namespace bulkhead::control {

#define FIELD CODEC_FIELD

template <typename Visitor>
void Fields(Config& value, Visitor&& visit) {
  FIELD(name);
  FIELD(data_dir);
  FIELD(wal_dir);
  FIELD(store_dir);
  FIELD(initial_advertise_peer_urls);
  FIELD(advertise_client_urls);
  FIELD(initial_cluster);
  FIELD(initial_cluster_token);
  FIELD(join_existing);
  FIELD(force_new_cluster);
  FIELD(strict_reconfig_check);
  FIELD(max_learners);
  FIELD(heartbeat_interval);
  FIELD(election_timeout);
  FIELD(initial_election_tick_advance);
  FIELD(pre_vote);
  FIELD(disk_stall_timeout);
  FIELD(batch_delay_max);
  FIELD(snapshot_count);
  FIELD(snapshot_catchup_entries);
  FIELD(unsafe_no_fsync);
  FIELD(quota_backend_bytes);
  FIELD(store_memory_bytes);
  FIELD(auto_compaction_period);
  FIELD(auto_compaction_revisions);
  FIELD(lease_checkpoint);
  FIELD(stop_grpc_service_on_defrag);
  FIELD(lease_checkpoint_interval);
  FIELD(max_txn_ops);
  FIELD(max_request_bytes);
  FIELD(max_concurrent_streams);
  FIELD(grpc_keepalive_min_time);
  FIELD(grpc_keepalive_interval);
  FIELD(grpc_keepalive_timeout);
  FIELD(watch_progress_notify_interval);
  FIELD(enable_grpc_gateway);
  FIELD(cors);
  FIELD(host_whitelist);
  FIELD(client_tls.cert_file);
  FIELD(client_tls.key_file);
  FIELD(client_tls.client_cert_file);
  FIELD(client_tls.client_key_file);
  FIELD(client_tls.trusted_ca_file);
  FIELD(client_tls.crl_file);
  FIELD(client_tls.client_cert_auth);
  FIELD(client_tls.auto_tls);
  FIELD(client_tls.allowed_cns);
  FIELD(client_tls.allowed_hostnames);
  FIELD(client_tls.skip_client_san_verification);
  FIELD(client_tls.cipher_suites);
  FIELD(client_tls.min_version);
  FIELD(client_tls.max_version);
  FIELD(peer_tls.cert_file);
  FIELD(peer_tls.key_file);
  FIELD(peer_tls.client_cert_file);
  FIELD(peer_tls.client_key_file);
  FIELD(peer_tls.trusted_ca_file);
  FIELD(peer_tls.crl_file);
  FIELD(peer_tls.client_cert_auth);
  FIELD(peer_tls.auto_tls);
  FIELD(peer_tls.allowed_cns);
  FIELD(peer_tls.allowed_hostnames);
  FIELD(peer_tls.skip_client_san_verification);
  FIELD(peer_tls.cipher_suites);
  FIELD(peer_tls.min_version);
  FIELD(peer_tls.max_version);
  FIELD(auth_token);
  FIELD(auth_token_ttl);
  FIELD(bcrypt_cost);
  FIELD(max_connections);
  FIELD(max_watchers);
  FIELD(max_inflight_bytes);
  FIELD(initial_corrupt_check);
  FIELD(compact_hash_check);
  FIELD(set_member_local_addr);
  FIELD(corrupt_check_time);
  FIELD(compact_hash_check_time);
  FIELD(downgrade_check_time);
  FIELD(log_level);
  FIELD(warning_apply_duration);
  FIELD(warning_unary_request_duration);
  FIELD(audit_log);
  FIELD(audit_log_reads);
  FIELD(audit_log_rotation.megabytes_max);
  FIELD(audit_log_rotation.days_max);
  FIELD(audit_log_rotation.backups_max);
  FIELD(audit_log_rotation.local_time);
  FIELD(audit_log_rotation.compress);
  FIELD(mend_store);
  FIELD(extensive_metrics);
  FIELD(enable_distributed_tracing);
  FIELD(distributed_tracing_address);
  FIELD(distributed_tracing_service_name);
  FIELD(distributed_tracing_instance_id);
  FIELD(distributed_tracing_sampling_rate);
  FIELD(member_was_ready);
}

template <typename Visitor>
void Fields(Build& value, Visitor&& visit) {
  FIELD(version);
  FIELD(program);
  FIELD(formats);
}

template <typename Visitor>
void Fields(Message& value, Visitor&& visit) {
  FIELD(version);
  FIELD(kind);
  FIELD(peer.component);
  FIELD(peer.session);
  FIELD(side);
  FIELD(listeners);
  FIELD(schemes);
  FIELD(shared_files);
  FIELD(text);
  FIELD(backtrace);
  FIELD(build);
  FIELD(ticket);
  FIELD(grace);
}

template <typename Visitor>
void Fields(MessageKind& value, Visitor&& visit) {
  FIELD(kind);
}

template <typename Visitor>
void Fields(LogLine& value, Visitor&& visit) {
  FIELD(component);
  FIELD(dropped_before);
  FIELD(parked_session);
  FIELD(parked_ticket);
  FIELD(record.level);
  FIELD(record.unix_micros);
  FIELD(record.caller);
  FIELD(record.message);
  FIELD(record.fields);
}

template <typename Visitor>
void Fields(tls::Material& value, Visitor&& visit) {
  FIELD(cert);
  FIELD(key);
  FIELD(client_cert);
  FIELD(client_key);
  FIELD(authorities);
  FIELD(crl);
}

#undef FIELD

CODEC_FOR(Config);
CODEC_FOR(Build);
CODEC_FOR(Message);
CODEC_FOR(MessageKind);
CODEC_FOR(LogLine);
CODEC_FOR(tls::Material);

const char* ComponentName(ipc::Component component) {
  switch (component) {
    case ipc::Component::kRaft:
      return "raft";
    case ipc::Component::kWal:
      return "wal";
    case ipc::Component::kApply:
      return "apply";
    case ipc::Component::kApi:
      return "api";
  }
  return "unknown";
}

}  // namespace bulkhead::control
