bulkhead_library(base
  DEPS absl::flat_hash_map absl::flat_hash_set absl::btree absl::status absl::statusor
       absl::strings absl::str_format absl::time absl::cleanup Boost::boost Threads::Threads)
target_compile_definitions(base PUBLIC BULKHEAD_VERSION="${PROJECT_VERSION}")
