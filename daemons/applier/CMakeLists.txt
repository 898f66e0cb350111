bulkhead_library(applier
  DEPS api auth base bolt data_dir dump etcd_files ipc loop metrics_operations offline priority proto_messages
       RocksDb PkgConfig::XxHash)

bulkhead_program(bulkhead-apply SOURCES main.cc DEPS applier control)

# Debian's RocksDB computes CRC-32C from tables, which is a fifth of the work of flushing large
# values. Where it is linked statically, its calls go to ours.
if(ROCKSDB_LIBRARY MATCHES "\\.a$" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(rocksdb_crc _ZN7rocksdb6crc32c6ExtendEjPKcm)
  target_link_options(bulkhead-apply PRIVATE LINKER:--wrap=${rocksdb_crc})
  set_source_files_properties(main.cc PROPERTIES COMPILE_DEFINITIONS ROCKSDB_CRC="${rocksdb_crc}")
endif()
