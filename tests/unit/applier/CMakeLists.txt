bulkhead_test(applier_test LABEL unit DEPS applier test_support)
