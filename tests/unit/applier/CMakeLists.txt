bulkhead_test(applier_test LABEL unit
  SOURCES applier_test.cc lease_test.cc member.cc model.cc model_test.cc recovery_test.cc
  DEPS applier test_support)
