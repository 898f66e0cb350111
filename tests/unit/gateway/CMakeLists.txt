bulkhead_test(gateway_test LABEL unit DEPS gateway net_harness)
