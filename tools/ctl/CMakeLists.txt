bulkhead_library(ctl
  DEPS api config control data_dir dial discovery_dns discovery_job discovery_registry manual
       proto_messages nlohmann_json::nlohmann_json)
bulkhead_program(bulkheadctl SOURCES main.cc DEPS ctl)
bulkhead_manual(bulkheadctl GENERATOR bulkheadctl MAN manual COMPLETION completion)
