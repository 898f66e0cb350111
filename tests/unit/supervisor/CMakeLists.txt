bulkhead_test(supervisor_test LABEL unit SOURCES supervisor_test.cc DEPS supervisor test_support)
