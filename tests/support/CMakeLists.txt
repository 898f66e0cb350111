bulkhead_library(test_support SOURCES support.cc DEPS base)
