bulkhead_library(trace_exporter DEPS control trace PkgConfig::Grpc)
bulkhead_program(bulkhead-trace SOURCES main.cc DEPS trace_exporter)
