bulkhead_library(dump DEPS base PkgConfig::Protobuf)
