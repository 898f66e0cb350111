bulkhead_library(applier
  SOURCES applier.cc auto_compaction.cc cluster.cc compactor.cc database.cc flusher.cc format.cc
          front_ends.cc hash.cc history.cc kv.cc lease_keeper.cc leases.cc process_host.cc
          queries.cc range_scan.cc read_scheduler.cc response.cc snapshot_chunk.cc snapshots.cc
          state_machine.cc store.cc store_directory.cc view.cc
  DEPS api base ipc loop proto_messages PkgConfig::RocksDb PkgConfig::XxHash)

bulkhead_program(bulkhead-apply SOURCES main.cc DEPS applier control)
