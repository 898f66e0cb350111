bulkhead_test(tls_test LABEL unit DEPS dial net_harness)
