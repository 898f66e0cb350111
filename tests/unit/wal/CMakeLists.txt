bulkhead_test(wal_test LABEL unit
  SOURCES crash_test.cc writer_test.cc
  DEPS wal forgetful_disk test_support)
