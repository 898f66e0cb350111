bulkhead_library(config SOURCES initial_cluster.cc DEPS base)
