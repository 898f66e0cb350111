bulkhead_library(loop SOURCES event_loop.cc DEPS base metrics)
