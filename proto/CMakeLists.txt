# Services stand apart from their messages, so that code which only needs a message does not
# compile descriptors or gRPC.

bulkhead_proto(proto_messages PROTOS
  bulkhead/ipc.proto bulkhead/log.proto bulkhead/note.proto
  etcd/auth.proto etcd/auth_types.proto etcd/cluster.proto etcd/election.proto etcd/header.proto
  etcd/health.proto etcd/kv.proto etcd/lease.proto etcd/lease_record.proto etcd/lock.proto
  etcd/log_entry.proto etcd/maintenance.proto etcd/membership.proto etcd/mvcc.proto
  etcd/watch.proto)

set(services
  etcd/auth_service.proto etcd/cluster_service.proto etcd/election_service.proto
  etcd/health_service.proto etcd/kv_service.proto etcd/lease_service.proto etcd/lock_service.proto
  etcd/maintenance_service.proto etcd/watch_service.proto)
bulkhead_proto(proto_services PROTOS bulkhead/route.proto ${services} DEPS proto_messages)
bulkhead_proto(proto_stubs GRPC PROTOS ${services} DEPS proto_services)

# Raft calls its peers through gRPC's generic API, so this needs no stubs.
bulkhead_proto(proto_peer PROTOS bulkhead/peer.proto DEPS proto_messages)

bulkhead_proto(proto_operations PROTOS bulkhead/archive.proto bulkhead/operations.proto
  DEPS proto_peer)

bulkhead_proto(proto_otlp PROTOS otlp/trace.proto)

bulkhead_proto(proto_files PROTOS bulkhead/offline.proto etcd/raft_files.proto)
