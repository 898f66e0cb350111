bulkhead_test(raft_test LABEL unit DEPS raft test_support)
