bulkhead_library(auth
  DEPS base proto_messages absl::strings absl::time
       nlohmann_json::nlohmann_json cpp-jwt::cpp-jwt OpenSSL::Crypto PkgConfig::Crypt)
