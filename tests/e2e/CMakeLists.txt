bulkhead_library(e2e_harness
  SOURCES harness/client.cc harness/cluster.cc harness/member.cc harness/port.cc harness/process.cc
          harness/faulty_cluster.cc harness/short_log.cc harness/write_load.cc
  DEPS base disk embed wal faulty_disk proto_stubs test_support GTest::gtest nlohmann_json::nlohmann_json)
target_compile_options(e2e_harness PRIVATE -O0)
set_source_files_properties(harness/member.cc PROPERTIES
  COMPILE_DEFINITIONS BULKHEAD_BUILT_SERVER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/bulkhead")

bulkhead_test(e2e_test LABEL e2e DEPS e2e_harness disk wal)
add_dependencies(e2e_test bulkhead bulkhead-api bulkhead-apply bulkhead-raft bulkhead-wal bulkheadctl)
