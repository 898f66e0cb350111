bulkhead_library(applier
  DEPS api auth base bolt data_dir dump etcd_files ipc loop metrics_operations offline priority proto_messages
       RocksDb PkgConfig::XxHash)

bulkhead_program(bulkhead-apply SOURCES main.cc DEPS applier control)
