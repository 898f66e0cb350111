bulkhead_library(metrics
  SOURCES board.cc metrics.cc slow.cc table.cc usage.cc
  DEPS base)

bulkhead_library(metrics_exposition
  SOURCES exposition.cc
  DEPS metrics)

bulkhead_library(metrics_operations
  SOURCES operations.cc
  DEPS metrics proto_messages)
