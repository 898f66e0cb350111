bulkhead_test(shared_test LABEL unit DEPS api control priority ring test_support)
