bulkhead_library(priority DEPS base)
