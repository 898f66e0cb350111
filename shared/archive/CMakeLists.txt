bulkhead_library(archive DEPS api base disk etcd_files proto_operations)
