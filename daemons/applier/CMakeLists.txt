bulkhead_layers(
  store       # RocksDB, the record formats, views and flushes
  etcd        # etcd's own files and entries, and how its versions differ
  read        # ranges, counts and history, in slices
  compaction  # purging old revisions, and hashing the history
  auth        # users, roles, tokens and permission checks
  state       # the state machine: what each log entry does
  link        # the ports to Raft and the front ends
  transfer    # snapshots between members, backups and imports
  leader      # what only a leader's applier does, such as expiring leases
  divergence  # comparing digests and hashes between members
  mending     # rebuilding a store that is damaged, or differs
  query       # answering reads, and sending the results of entries
  offline)    # commands on a stopped member's files

bulkhead_library(applier
  DEPS api archive auth base bolt data_dir dump etcd_files ipc loop metrics_operations offline priority proto_messages
       usage RocksDb PkgConfig::XxHash)

bulkhead_program(bulkhead-apply SOURCES main.cc DEPS applier control)

# Debian's RocksDB computes CRC-32C from tables, which is a fifth of the work of flushing large
# values. So its calls go to ISA-L instead, through main.cc. The function is not public, so only
# the versions in Debian 12 and 13 get this. Any other keeps its own, with the same results.
if(ROCKSDB_LIBRARY MATCHES "\\.a$" AND RocksDb_VERSION MATCHES "^(7\\.8|9\\.10)\\.")
  set(rocksdb_crc _ZN7rocksdb6crc32c6ExtendEjPKcm)
  target_link_options(bulkhead-apply PRIVATE LINKER:--wrap=${rocksdb_crc})
  set_source_files_properties(main.cc PROPERTIES COMPILE_DEFINITIONS ROCKSDB_CRC="${rocksdb_crc}")
endif()
