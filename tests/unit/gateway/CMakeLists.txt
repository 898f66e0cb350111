bulkhead_test(gateway_test LABEL unit SOURCES gateway_test.cc json_test.cc DEPS gateway net_harness)
