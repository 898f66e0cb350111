# This library comes before the daemons' when linking, so memory_store.cc stands in for the
# applier's database.cc and store_directory.cc, and simulated_loop.cc for event_loop.cc. If one of
# those gains a function, the linker reports duplicates until it is added here too.
bulkhead_library(simulation
  SOURCES applier_process.cc auth_model.cc auth_workload.cc checker.cc cluster.cc fault_run.cc
          front_end_process.cc machine.cc memory_store.cc model.cc process.cc raft_process.cc
          simulated_loop.cc simulator.cc strangers.cc wal_process.cc workload.cc
  DEPS applier forgetful_disk frontend raft wal)
# Otherwise mold could take a file that is stood in for, only for its copy of a standard template.
target_link_options(simulation INTERFACE -lstdc++)

bulkhead_program(simulate SOURCES main.cc DEPS simulation)
set_target_properties(simulate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Its seeds take minutes under a sanitizer, or twenty times over.
bulkhead_test(sim_test LABEL sim TIMEOUT 3600
  SOURCES diverged_test.cc faults_test.cc log_bounds_test.cc lost_data_test.cc mending_test.cc
          narrow_link_test.cc raft_scenario_test.cc slow_applier_test.cc
  DEPS simulation test_support)
add_dependencies(sim_test simulate)
set_source_files_properties(faults_test.cc PROPERTIES
  COMPILE_DEFINITIONS SIMULATE_PROGRAM="$<TARGET_FILE:simulate>")
