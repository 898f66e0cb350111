bulkhead_library(wal
  DEPS base dump ipc offline proto_files proto_messages proto_peer
       PkgConfig::XxHash)
bulkhead_program(bulkhead-wal SOURCES main.cc DEPS wal control)
