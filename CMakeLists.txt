cmake_minimum_required(VERSION 3.25)
project(Bulkhead VERSION 0.1.0 LANGUAGES C CXX)

option(BULKHEAD_TESTS "Build the tests" ON)
option(BULKHEAD_SHARED_ROCKSDB "Link to the shared RocksDB library" OFF)
option(BULKHEAD_SHARED_GRPC "Link bulkheadctl to the shared gRPC library" OFF)
option(BULKHEAD_STATIC "Link every library statically, as scripts/package does" OFF)
option(BULKHEAD_WERROR "Make warnings errors" $ENV{BULKHEAD_WERROR})

set(CMAKE_INSTALL_DOCDIR share/doc/bulkhead CACHE PATH "Where the documents are installed")
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/StaticLinking.cmake)
include(cmake/Layers.cmake)
include(cmake/Targets.cmake)

bulkhead_add_folders(proto shared daemons/* supervisor systemd tools/*)
include(cmake/Install.cmake)

if(BULKHEAD_TESTS)
  enable_testing()
  find_package(GTest 1.12 REQUIRED)
  include(GoogleTest)
  add_subdirectory(tests)
endif()

bulkhead_check_layers()
