bulkhead_layers(
  settings  # flags, variables and files; table/ lists every flag
  manual    # the program that writes the man page
  log       # log outputs
  process   # one child: starting it, its priorities, and noticing a hang
  member    # the daemons together, the data directory, the listeners
  upgrade)  # replacing a daemon, or the supervisor itself, while the member runs

bulkhead_library(supervisor
  DEPS auth config control tls data_dir subprocess
       nlohmann_json::nlohmann_json discovery_job PkgConfig::YamlCpp log_file priority systemd_sockets)
bulkhead_program(bulkhead SOURCES main.cc DEPS supervisor)
add_subdirectory(manual)
