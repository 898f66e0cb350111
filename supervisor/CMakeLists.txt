bulkhead_library(supervisor
  SOURCES child.cc data_dir.cc flag_table.cc flag_values.cc flags.cc hang.cc listeners.cc
          log_writer.cc supervisor.cc
  DEPS config control nlohmann_json::nlohmann_json spdlog::spdlog)
bulkhead_program(bulkhead SOURCES main.cc DEPS supervisor)
