# What at least two programs use. Each folder is a library of its own.
set(layers
  base        # logging, CHECK, descriptors, URLs, protobuf's wire format
  subprocess  # starting another program
  standalone  # what a statically linked program must not take from its host
  systemd     # notifying the service manager, and writing to the journal
  api         # etcd's errors, ids and versions
  config      # the settings that the supervisor hands to the daemons
  metrics     # counters and histograms in shared memory
  loop        # the event loop and its timers
  ipc         # the messages between daemons
  ring        # the shared-memory rings that carry them
  priority    # CPU and I/O priorities
  trace       # spans of sampled requests
  auth        # passwords and tokens
  tls         # certificates, their checks, and TLS streams
  control     # the supervisor's protocol, and a daemon's end of it
  net         # the HTTP and gRPC server
  gateway     # etcd's JSON API
  watch       # rules and encodings of watch responses
  dial        # gRPC clients, for the tools and proxies
  discovery   # DNS SRV records
  disk        # paths and files
  log_file    # a log file that rotates
  usage       # grouping keys by prefix, and adding up their sizes
  bolt        # bbolt's file format
  etcd_files  # etcd's database and member list
  archive     # the files of a continuous archive
  offline     # running a daemon as a command on a stopped member
  data_dir    # the layout of a data directory
  dump        # log entries as text
  manual)     # man pages and shell completion
bulkhead_layers(${layers})
foreach(layer IN LISTS layers)
  add_subdirectory(${layer})
endforeach()
