# Only the build runs this, so it is not a bulkhead_program, which would be installed.
add_executable(describe_bulkhead main.cc)
target_link_libraries(describe_bulkhead PRIVATE manual supervisor)
_bulkhead_configure(describe_bulkhead)
bulkhead_manual(bulkhead GENERATOR describe_bulkhead MAN man)
bulkhead_manual_page(bulkhead-raft.1 bulkhead-wal bulkhead-apply bulkhead-api bulkhead-trace)
