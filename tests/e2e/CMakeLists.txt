bulkhead_library(e2e_harness
  SOURCES harness/client.cc harness/cluster.cc harness/member.cc harness/port.cc harness/process.cc
          harness/faulty_cluster.cc harness/short_log.cc harness/write_load.cc
  DEPS base disk wal faulty_disk proto_stubs test_support GTest::gtest nlohmann_json::nlohmann_json)
target_compile_options(e2e_harness PRIVATE -O0)
set_source_files_properties(harness/member.cc PROPERTIES
  COMPILE_DEFINITIONS BULKHEAD_BUILT_SERVER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/bulkhead")

bulkhead_test(e2e_test LABEL e2e
  SOURCES cluster_test.cc crash_test.cc kv_test.cc lease_test.cc slow_client_test.cc
          startup_test.cc watch_test.cc
  DEPS e2e_harness disk wal)
add_dependencies(e2e_test bulkhead bulkhead-api bulkhead-apply bulkhead-raft bulkhead-wal)

# Each wait has its own limit, and scripts/test --full asks for hundreds of power cuts in one case.
bulkhead_test(faults_test LABEL e2e TIMEOUT 3600
  SOURCES bad_disk_test.cc catch_up_test.cc power_loss_test.cc stall_test.cc
  DEPS e2e_harness)
add_dependencies(faults_test bulkhead bulkhead-api bulkhead-apply bulkhead-raft bulkhead-wal)
