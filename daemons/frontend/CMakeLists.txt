bulkhead_layers(
  backend   # the member's state, and requests to Raft and the applier, with their retries
  caller    # who is calling
  report    # what is told of calls: metrics, slow calls, the audit log and the load
  request   # a call on its way in: its checks and its handler
  watch     # watch streams, and matching events to them
  services  # the other gRPC services
  http)     # /health, /metrics and the other HTTP routes

bulkhead_library(frontend
  DEPS api auth ipc loop net gateway metrics_exposition metrics_operations priority trace
       disk log_file nlohmann_json::nlohmann_json proto_messages usage watch Boost::boost)
bulkhead_program(bulkhead-api SOURCES main.cc DEPS frontend control)
