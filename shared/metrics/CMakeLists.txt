bulkhead_library(metrics
  SOURCES metrics.cc table.cc
  DEPS base)
