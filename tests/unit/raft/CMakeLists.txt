bulkhead_test(raft_test LABEL unit DEPS raft_transport test_support)
