bulkhead_library(wal
  DEPS base disk ipc offline proto_files proto_messages PkgConfig::XxHash)
bulkhead_program(bulkhead-wal SOURCES main.cc DEPS wal control)
