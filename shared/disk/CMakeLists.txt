bulkhead_library(disk DEPS base)
