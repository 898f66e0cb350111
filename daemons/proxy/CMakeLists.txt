bulkhead_layers(
  flags      # the command line
  endpoints  # finding the members, and the addresses to listen on
  upstream   # calls to the members
  services)  # what the gRPC proxy serves

bulkhead_library(proxy
  DEPS api dial discovery_dns gateway metrics_exposition net proto_messages watch Boost::boost
       CLI11::CLI11 nlohmann_json::nlohmann_json OpenSSL::SSL systemd_sockets)
bulkhead_program(bulkhead-proxy SOURCES main.cc DEPS proxy)
bulkhead_manual_page(bulkhead-proxy.1)
