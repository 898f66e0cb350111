bulkhead_library(ipc SOURCES events.cc DEPS base metrics)
