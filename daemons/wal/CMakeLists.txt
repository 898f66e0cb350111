bulkhead_library(wal
  DEPS base disk ipc proto_messages PkgConfig::XxHash)
bulkhead_program(bulkhead-wal SOURCES main.cc DEPS wal control)
