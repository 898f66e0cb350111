bulkhead_library(trace SOURCES context.cc span.cc DEPS base proto_otlp)
