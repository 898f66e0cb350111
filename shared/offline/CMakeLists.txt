bulkhead_library(offline DEPS base disk subprocess)
