bulkhead_library(etcd_files
  DEPS api base bolt disk proto_files proto_messages proto_peer nlohmann_json::nlohmann_json OpenSSL::Crypto
       PkgConfig::Isal PkgConfig::XxHash)
