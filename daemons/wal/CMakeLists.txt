bulkhead_library(wal
  SOURCES contents.cc format.cc log.cc recovery.cc segment_reader.cc spares.cc writer.cc
  DEPS base disk ipc proto_messages PkgConfig::XxHash)
bulkhead_program(bulkhead-wal SOURCES main.cc DEPS wal control)
