bulkhead_library(forgetful_disk SOURCES forgetful_disk.cc DEPS base)
