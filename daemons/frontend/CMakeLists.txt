bulkhead_library(frontend
  DEPS api auth ipc loop net gateway metrics_exposition metrics_operations trace proto_messages watch
       Boost::boost)
bulkhead_program(bulkhead-api SOURCES main.cc DEPS frontend control)
