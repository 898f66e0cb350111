bulkhead_library(trace_exporter DEPS control dial trace)
bulkhead_program(bulkhead-trace SOURCES main.cc DEPS trace_exporter)
