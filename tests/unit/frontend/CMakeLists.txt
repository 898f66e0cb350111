bulkhead_test(frontend_test LABEL unit
  SOURCES backend_test.cc watch_test.cc
  DEPS frontend test_support)
