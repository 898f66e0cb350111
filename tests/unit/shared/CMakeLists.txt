bulkhead_test(shared_test LABEL unit DEPS api control priority ring subprocess test_support)
