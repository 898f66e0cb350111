# The installed library. It links none of our others, so that its users need only gRPC.
bulkhead_library(embed DEPS Threads::Threads PkgConfig::Grpc)
target_sources(embed PRIVATE ${PROJECT_SOURCE_DIR}/shared/subprocess/subprocess.cc)
target_include_directories(embed PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
install(TARGETS embed proto_messages proto_services proto_stubs
        ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/bulkhead)
install(DIRECTORY bulkhead TYPE INCLUDE)
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/proto/etcd
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/bulkhead/proto
        FILES_MATCHING PATTERN *.h REGEX "/(log_entry|raft_files|lease_record|membership)\\." EXCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/generated/proto/bulkhead/route.pb.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/bulkhead/proto/bulkhead)

include(CMakePackageConfigHelpers)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Bulkhead)
configure_package_config_file(BulkheadConfig.cmake.in BulkheadConfig.cmake
  INSTALL_DESTINATION ${config_dir}
  PATH_VARS CMAKE_INSTALL_BINDIR CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(BulkheadConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/BulkheadConfig.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/BulkheadConfigVersion.cmake DESTINATION ${config_dir})
