# Every library that we use. All are Debian 12 packages.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Protobuf REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

pkg_check_modules(Cares REQUIRED IMPORTED_TARGET libcares)
pkg_check_modules(Crypt REQUIRED IMPORTED_TARGET libxcrypt)
pkg_check_modules(Grpc REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(Nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(Prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(RocksDb REQUIRED IMPORTED_TARGET rocksdb)
pkg_check_modules(Systemd REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(XxHash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(Zmq REQUIRED IMPORTED_TARGET libzmq)
# RocksDB's pkg-config file asks for its own language level.
set_property(TARGET PkgConfig::RocksDb PROPERTY INTERFACE_COMPILE_OPTIONS "")

find_library(WSLAY_LIBRARY wslay REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
