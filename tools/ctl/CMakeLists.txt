bulkhead_layers(
  text       # tables, Go's formats, the terminal and exit codes
  cli        # the command tree, its parser, its help, and the formats of --write-out
  client     # calls to a cluster
  discovery  # what the supervisor runs to find a new member's peers
  offline    # a stopped member's files
  snapshot   # snapshot save, status and restore
  operate    # doctor, top and component
  commands)  # etcdctl's commands

bulkhead_library(ctl
  DEPS api config control data_dir dial discovery_dns discovery_job manual net
       subprocess proto_messages nlohmann_json::nlohmann_json)
bulkhead_program(bulkheadctl SOURCES main.cc DEPS StaticGrpc ctl)
bulkhead_manual(bulkheadctl GENERATOR bulkheadctl MAN manual COMPLETION completion)
