bulkhead_library(dump DEPS base protobuf::libprotobuf)
