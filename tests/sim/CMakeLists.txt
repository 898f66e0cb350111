bulkhead_library(raft_sim
  SOURCES checker.cc cluster.cc machine.cc model_applier.cc model_wal.cc raft_process.cc
          simulator.cc
  DEPS raft_node test_support)

bulkhead_test(raft_sim_test LABEL sim SOURCES raft_faults_test.cc raft_scenario_test.cc DEPS raft_sim)
