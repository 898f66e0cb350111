bulkhead_library(loop DEPS base metrics)
