cmake_minimum_required(VERSION 3.25)
project(Bulkhead VERSION 0.1.0 LANGUAGES C CXX)

option(BULKHEAD_TESTS "Build the tests" ON)
option(BULKHEAD_SHARED_ROCKSDB "Link to the shared RocksDB library" OFF)
option(BULKHEAD_SHARED_GRPC "Link bulkheadctl to the shared gRPC library" OFF)

set(CMAKE_INSTALL_DOCDIR share/doc/bulkhead CACHE PATH "Where the documents are installed")
include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/StaticGrpc.cmake)
include(cmake/Layers.cmake)
include(cmake/Targets.cmake)

bulkhead_add_folders(proto shared daemons/* supervisor systemd tools/*)
include(cmake/Package.cmake)

if(BULKHEAD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  add_subdirectory(tests)
endif()

bulkhead_check_layers()
