# Every library that we use, with its least version, which is the one in Debian 12.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# For a package whose own check would refuse a later major version.
macro(bulkhead_find_at_least name version)
  find_package(${name} CONFIG REQUIRED ${ARGN})
  if(${name}_VERSION VERSION_LESS ${version})
    message(FATAL_ERROR "Bulkhead needs ${name} ${version} or later, not ${${name}_VERSION}")
  endif()
endmacro()

bulkhead_find_at_least(absl 20220623)
bulkhead_find_at_least(CLI11 2.1)
bulkhead_find_at_least(cpp-jwt 1.4)
bulkhead_find_at_least(msgpack 4.1 NAMES msgpack-cxx msgpackc-cxx msgpack)
bulkhead_find_at_least(nlohmann_json 3.11)
find_package(Boost 1.74 REQUIRED)
find_package(OpenSSL 3.0 REQUIRED)
find_package(ZLIB 1.2.13 REQUIRED)

pkg_check_modules(Cares REQUIRED IMPORTED_TARGET libcares>=1.18)
pkg_check_modules(Crypt REQUIRED IMPORTED_TARGET libxcrypt>=4.4)
pkg_check_modules(Grpc REQUIRED IMPORTED_TARGET grpc++>=1.51)
pkg_check_modules(Isal REQUIRED IMPORTED_TARGET libisal>=2.30)
pkg_check_modules(Nghttp2 REQUIRED IMPORTED_TARGET libnghttp2>=1.52)
pkg_check_modules(Protobuf REQUIRED IMPORTED_TARGET protobuf>=3.21)
pkg_check_modules(RocksDb REQUIRED rocksdb>=7.8)
pkg_check_modules(XxHash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(YamlCpp REQUIRED IMPORTED_TARGET yaml-cpp>=0.7)
pkg_check_modules(Zmq REQUIRED IMPORTED_TARGET libzmq>=4.3 cppzmq>=4.9)

# wslay 1.1, its last release, does not state its version truly anywhere.
find_library(WSLAY_LIBRARY wslay REQUIRED)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# In the shared library each inner call and each thread-local costs a lookup, which makes a put 6%
# dearer. A sanitizer's suppressions need it, since they go by its name.
set(names librocksdb.a rocksdb)
if(BULKHEAD_SHARED_ROCKSDB OR BULKHEAD_SANITIZE)
  set(names rocksdb)
endif()
find_library(ROCKSDB_LIBRARY NAMES ${names} NAMES_PER_DIR HINTS ${RocksDb_LIBDIR} REQUIRED NO_CACHE)
add_library(RocksDb INTERFACE IMPORTED)
target_include_directories(RocksDb INTERFACE ${RocksDb_INCLUDE_DIRS})
target_link_libraries(RocksDb INTERFACE ${ROCKSDB_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
if(ROCKSDB_LIBRARY MATCHES "\\.a$")
  foreach(name bz2 lz4 snappy z zstd)
    find_library(${name}_LIBRARY ${name} REQUIRED)
    target_link_libraries(RocksDb INTERFACE ${${name}_LIBRARY})
  endforeach()
endif()
