#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "shared/base/time.h"

namespace bulkhead::ctl {

class Command;

// etcdctl's flags for reaching a cluster.
struct ConnectionFlags {
  void AddTo(Command& root);

  std::string endpoints = "127.0.0.1:2379";
  std::string cacert;
  std::string cert;
  std::string key;
  bool insecure_skip_tls_verify = false;
  bool insecure_transport = true;
  std::string user;
  std::string password;
  std::string auth_jwt_token;
  Duration dial_timeout = std::chrono::seconds(2);
  Duration command_timeout{};  // Zero leaves it to the command.
  Duration keepalive_time = std::chrono::seconds(2);
  Duration keepalive_timeout = std::chrono::seconds(6);
};

}  // namespace bulkhead::ctl
