bulkhead_test(supervisor_test LABEL unit DEPS supervisor test_support)
