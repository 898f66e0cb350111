bulkhead_test(shared_test LABEL unit
  SOURCES base_test.cc channel_test.cc
  DEPS api control ring test_support)
