bulkhead_test(wal_test LABEL unit DEPS wal forgetful_disk test_support)
