bulkhead_library(base
  SOURCES check.cc fd.cc log.cc random.cc url.cc utf8.cc
  DEPS absl::flat_hash_map absl::flat_hash_set absl::btree absl::status absl::statusor
       absl::strings absl::str_format absl::time absl::cleanup Boost::boost Threads::Threads)
target_compile_definitions(base PUBLIC BULKHEAD_VERSION="${PROJECT_VERSION}")
