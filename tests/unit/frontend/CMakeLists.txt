bulkhead_test(frontend_test LABEL unit DEPS frontend net_harness test_support)
