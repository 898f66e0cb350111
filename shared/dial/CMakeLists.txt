bulkhead_library(dial DEPS tls PkgConfig::Grpc)
