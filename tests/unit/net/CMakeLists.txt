bulkhead_library(net_harness SOURCES harness.cc DEPS net test_support)
target_compile_options(net_harness PRIVATE -O0)

bulkhead_test(net_test LABEL unit
  SOURCES grpc_test.cc http1_test.cc http2_test.cc idle_reset_filter_test.cc limits_test.cc
          test_methods.cc
  DEPS net_harness PkgConfig::Grpc)
