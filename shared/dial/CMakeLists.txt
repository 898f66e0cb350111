bulkhead_library(dial DEPS tls PkgConfig::Grpc protobuf::libprotobuf)
