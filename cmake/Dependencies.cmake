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
pkg_check_modules(Isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(Nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(Systemd REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(XxHash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(Zmq REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(Compressors REQUIRED IMPORTED_TARGET liblz4 libzstd snappy)
find_package(BZip2 REQUIRED)

# In the shared library each inner call and each thread-local costs a lookup, which makes a put 6%
# dearer. A sanitizer's suppressions need it, since they go by its name.
if(BULKHEAD_SHARED_ROCKSDB OR BULKHEAD_SANITIZE)
  find_library(ROCKSDB_LIBRARY rocksdb REQUIRED NO_CACHE)
else()
  find_library(ROCKSDB_LIBRARY librocksdb.a REQUIRED NO_CACHE)
endif()
add_library(RocksDb INTERFACE IMPORTED)
target_link_libraries(RocksDb INTERFACE ${ROCKSDB_LIBRARY} PkgConfig::Compressors BZip2::BZip2
                                        ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})

find_library(WSLAY_LIBRARY wslay REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
