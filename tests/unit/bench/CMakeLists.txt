bulkhead_test(bench_test LABEL unit DEPS bench_core test_support)
