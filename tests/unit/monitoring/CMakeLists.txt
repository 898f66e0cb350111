bulkhead_test(monitoring_test LABEL unit DEPS metrics_exposition proto_messages trace)
