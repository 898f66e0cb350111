bulkhead_test(frontend_test LABEL unit
  SOURCES backend_test.cc frontend_test.cc watch_test.cc
  DEPS frontend net_harness test_support)
