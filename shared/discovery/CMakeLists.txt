# The supervisor links only discovery_job, and leaves the lookups to `bulkheadctl discover`.
bulkhead_library(discovery_job SOURCES job.cc DEPS base nlohmann_json::nlohmann_json)
bulkhead_library(discovery_dns SOURCES resolver.cc srv.cc DEPS base PkgConfig::Cares)
target_compile_definitions(discovery_dns PRIVATE CARES_NO_DEPRECATED)
