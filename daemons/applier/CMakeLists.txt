bulkhead_library(applier
  DEPS api auth base ipc loop priority metrics_operations proto_messages PkgConfig::RocksDb PkgConfig::XxHash)

bulkhead_program(bulkhead-apply SOURCES main.cc DEPS applier control)
