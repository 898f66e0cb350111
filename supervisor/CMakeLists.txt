bulkhead_library(supervisor
  DEPS config control nlohmann_json::nlohmann_json spdlog::spdlog priority PkgConfig::Systemd)
bulkhead_program(bulkhead SOURCES main.cc DEPS supervisor)
