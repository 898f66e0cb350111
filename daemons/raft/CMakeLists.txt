bulkhead_layers(
  core        # the Raft protocol, with no I/O
  protocol    # every message between members, and its encoding
  member      # what ties the core to the other daemons and to peers, also with no I/O
  dial        # gRPC and HTTP clients on Raft's own loop
  transport   # the peer port, and the connections to peers
  etcd)       # etcd's peer protocol, for a cluster that has etcd members

bulkhead_library(raft
  DEPS api base config etcd_files ipc loop metrics net proto_messages proto_operations proto_peer
       Boost::boost nlohmann_json::nlohmann_json)
bulkhead_program(bulkhead-raft SOURCES main.cc DEPS raft control)
