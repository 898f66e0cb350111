bulkhead_library(ctl
  DEPS api config control data_dir dial
       discovery_dns discovery_job discovery_registry proto_stubs CLI11::CLI11 nlohmann_json::nlohmann_json)
bulkhead_program(bulkheadctl SOURCES main.cc DEPS ctl)
