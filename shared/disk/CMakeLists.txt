bulkhead_library(disk SOURCES posix_directory.cc DEPS base)
