bulkhead_test(bench_test LABEL unit SOURCES bench_test.cc DEPS bench_core test_support)
