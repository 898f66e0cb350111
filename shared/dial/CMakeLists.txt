bulkhead_library(dial DEPS tls absl::synchronization PkgConfig::Grpc protobuf::libprotobuf)
