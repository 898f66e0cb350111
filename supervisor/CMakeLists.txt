bulkhead_library(supervisor
  DEPS auth config control tls data_dir
       nlohmann_json::nlohmann_json discovery_job yaml-cpp ZLIB::ZLIB priority PkgConfig::Systemd)
bulkhead_program(bulkhead SOURCES main.cc DEPS supervisor)
add_subdirectory(manual)
