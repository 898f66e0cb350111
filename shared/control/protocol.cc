#include "shared/control/protocol.h"

#include <msgpack.hpp>

MSGPACK_ADD_ENUM(bulkhead::control::Kind)
MSGPACK_ADD_ENUM(bulkhead::control::ListenerKind)
MSGPACK_ADD_ENUM(bulkhead::ipc::Component)
MSGPACK_ADD_ENUM(bulkhead::log::Level)

namespace bulkhead::control {
namespace {

#define FIELD(member) visit(#member, value.member)

// Each lists a type's fields once, for both directions.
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
  FIELD(snapshot_count);
  FIELD(snapshot_catchup_entries);
  FIELD(unsafe_no_fsync);
  FIELD(quota_backend_bytes);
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
  FIELD(corrupt_check_time);
  FIELD(compact_hash_check_time);
  FIELD(downgrade_check_time);
  FIELD(log_level);
  FIELD(warning_apply_duration);
  FIELD(warning_unary_request_duration);
  FIELD(extensive_metrics);
  FIELD(enable_distributed_tracing);
  FIELD(distributed_tracing_address);
  FIELD(distributed_tracing_service_name);
  FIELD(distributed_tracing_instance_id);
  FIELD(distributed_tracing_sampling_rate);
  FIELD(member_was_ready);
}

template <typename Visitor>
void Fields(Message& value, Visitor&& visit) {
  FIELD(version);
  FIELD(kind);
  FIELD(peer.component);
  FIELD(peer.session);
  FIELD(side);
  FIELD(listeners);
  FIELD(text);
}

template <typename Visitor>
void Fields(LogLine& value, Visitor&& visit) {
  FIELD(component);
  FIELD(dropped_before);
  FIELD(record.level);
  FIELD(record.unix_micros);
  FIELD(record.caller);
  FIELD(record.message);
  FIELD(record.fields);
}

#undef FIELD

using Packer = msgpack::packer<msgpack::sbuffer>;
using PackedField = std::tuple<std::string, std::string, bool>;

template <typename T>
void Pack(Packer& packer, const T& value) {
  packer.pack(value);
}
void Pack(Packer& packer, Duration value) { packer.pack(value.count()); }
void Pack(Packer& packer, const std::vector<log::Field>& fields) {
  packer.pack_array(fields.size());
  for (const log::Field& field : fields)
    packer.pack(PackedField(field.key, field.value, field.is_number));
}

template <typename T>
void Unpack(const msgpack::object& object, T& value) {
  value = object.as<T>();
}
void Unpack(const msgpack::object& object, Duration& value) {
  value = Duration(object.as<int64_t>());
}
void Unpack(const msgpack::object& object, std::vector<log::Field>& fields) {
  for (const auto& [key, text, is_number] : object.as<std::vector<PackedField>>()) {
    fields.emplace_back(key, text).is_number = is_number;
  }
}

}  // namespace

template <typename T>
std::string Encode(const T& value) {
  T& fields = const_cast<T&>(value);  // These visitors only read.
  uint32_t count = 0;
  Fields(fields, [&](const char* /*name*/, const auto& /*field*/) { ++count; });
  msgpack::sbuffer buffer;
  Packer packer(buffer);
  packer.pack_map(count);
  Fields(fields, [&](const char* name, const auto& field) {
    packer.pack(name);
    Pack(packer, field);
  });
  return {buffer.data(), buffer.size()};
}

template <typename T>
std::optional<T> Decode(std::string_view bytes) {
  try {
    // No count in honest input can exceed its length.
    const size_t most = bytes.size();
    const msgpack::unpack_limit limit(most, most, most, most, most, /*depth=*/8);
    const auto handle = msgpack::unpack(bytes.data(), bytes.size(), nullptr, nullptr, limit);
    const auto map = handle->as<std::map<std::string, msgpack::object>>();
    T value;
    Fields(value, [&](const char* name, auto& field) {
      if (const auto found = map.find(name); found != map.end()) Unpack(found->second, field);
    });
    return value;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

template std::string Encode(const Config&);
template std::string Encode(const Message&);
template std::string Encode(const LogLine&);
template std::optional<Config> Decode(std::string_view);
template std::optional<Message> Decode(std::string_view);
template std::optional<LogLine> Decode(std::string_view);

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
