bulkhead_library(usage DEPS base proto_operations)
