bulkhead_layers(
  text       # tables, Go's formats, the terminal and exit codes
  cli        # the command tree, its parser, its help, and the formats of --write-out
  client     # calls to a cluster
  discovery  # what the supervisor runs to find a new member's peers
  offline    # a stopped member's files, and past states
  snapshot   # snapshot save, status and restore
  archive    # keeping a continuous archive, and checking it
  recover    # undelete and history
  migration  # changing a cluster from etcd one member at a time, and back
  operate    # doctor, top and component
  usage      # du
  commands)  # etcdctl's commands

bulkhead_library(ctl
  DEPS api archive config control data_dir dial discovery_dns discovery_job manual metrics_exposition net
       subprocess usage proto_messages Boost::boost nlohmann_json::nlohmann_json)
bulkhead_program(bulkheadctl SOURCES main.cc DEPS StaticGrpc ctl)
bulkhead_manual(bulkheadctl GENERATOR bulkheadctl MAN manual COMPLETION completion)
