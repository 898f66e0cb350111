bulkhead_library(frontend
  SOURCES backend.cc cluster_service.cc election_service.cc frontend.cc health_service.cc
          http_routes.cc key_queue.cc kv_service.cc lease_service.cc local_call.cc lock_service.cc
          maintenance_service.cc methods.cc unary.cc validation.cc watch_hub.cc watch_index.cc
          watch_stream.cc
  DEPS api ipc loop net gateway proto_messages Boost::boost)
bulkhead_program(bulkhead-api SOURCES main.cc DEPS frontend control)
