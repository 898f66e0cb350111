bulkhead_library(raft_core
  SOURCES core.cc entries.cc leader.cc log.cc log_sizes.cc message.cc meter.cc roster.cc
  DEPS base metrics proto_messages)

bulkhead_library(raft_node
  SOURCES applier_link.cc bootstrap.cc context.cc hand_over.cc instances.cc lane_monitor.cc member.cc
          membership_rules.cc node.cc peers.cc proposals.cc reads.cc recovery.cc
          snapshot_receiver.cc snapshot_sender.cc wal_link.cc
  DEPS raft_core api config ipc proto_peer)

bulkhead_library(raft_transport
  SOURCES dialer.cc peer_meter.cc peer_routes.cc peer_service.cc source_address.cc
  DEPS raft_node etcd_files loop net)

bulkhead_program(bulkhead-raft SOURCES main.cc DEPS raft_transport control)
