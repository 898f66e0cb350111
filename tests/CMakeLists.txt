bulkhead_layers(
  support    # fakes, builders, faulty disks and fixtures
  unit       # one library at a time
  sim        # whole members on a simulated clock, network and disk
  fuzz       # every parser
  e2e        # real processes
  packaging  # the scripts, the package and the systemd units
  interop)   # beside real etcd and its clients, in Go; scripts/interop runs it
add_custom_target(unit_tests)
bulkhead_add_folders(tests/* tests/*/*)
