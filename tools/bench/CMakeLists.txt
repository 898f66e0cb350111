bulkhead_library(bench_core
  SOURCES checks.cc data.cc flags.cc report.cc schedule.cc stats.cc
  DEPS base proto_messages CLI11::CLI11 nlohmann_json::nlohmann_json)

bulkhead_program(bulkhead-bench
  SOURCES cluster.cc engine.cc kv.cc lease.cc main.cc rpc.cc watch.cc
  DEPS bench_core dial absl::synchronization)
bulkhead_manual_page(bulkhead-bench.1)

add_subdirectory(floor)
