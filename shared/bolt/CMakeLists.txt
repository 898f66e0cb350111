bulkhead_library(bolt DEPS base disk)
