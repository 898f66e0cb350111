# The applier of an imagined later release: the same code, with the next cluster version.
bulkhead_program(next-level-apply
  SOURCES next_level.cc ${PROJECT_SOURCE_DIR}/daemons/applier/main.cc)
get_target_property(applier_libraries bulkhead-apply LINK_LIBRARIES)
target_link_libraries(next-level-apply PRIVATE ${applier_libraries})
set_target_properties(next-level-apply PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

bulkhead_test(versions_test LABEL e2e SOURCES cluster_version_test.cc divergence_test.cc
  DEPS applier e2e_harness)
add_dependencies(versions_test
  bulkhead bulkhead-api bulkhead-apply bulkhead-raft bulkhead-wal next-level-apply)
set_source_files_properties(cluster_version_test.cc PROPERTIES
  COMPILE_DEFINITIONS NEXT_LEVEL_APPLIER="$<TARGET_FILE:next-level-apply>")
