# Each wait has its own limit, and scripts/test --full asks for hundreds of power cuts in one case.
bulkhead_test(faults_test LABEL e2e TIMEOUT 3600 DEPS e2e_harness)
add_dependencies(faults_test bulkhead bulkhead-api bulkhead-apply bulkhead-raft bulkhead-wal)
