bulkhead_test(raft_test LABEL unit
  SOURCES bootstrap_test.cc core_test.cc membership_rules_test.cc snapshot_receiver_test.cc
    transport_test.cc wal_link_test.cc
  DEPS raft_transport test_support)
