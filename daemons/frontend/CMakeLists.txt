bulkhead_layers(
  backend   # the member's state, and requests to Raft and the applier, with their retries
  request   # a call on its way in: its caller, its checks and its handler
  watch     # watch streams, and matching events to them
  services  # the other gRPC services
  http)     # /health, /metrics and the other HTTP routes

bulkhead_library(frontend
  DEPS api auth ipc loop net gateway metrics_exposition metrics_operations priority trace
       proto_messages watch Boost::boost)
bulkhead_program(bulkhead-api SOURCES main.cc DEPS frontend control)
