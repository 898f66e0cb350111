bulkhead_test(shared_test LABEL unit DEPS api control ring test_support)
