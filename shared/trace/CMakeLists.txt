bulkhead_library(trace DEPS base ipc proto_otlp)
