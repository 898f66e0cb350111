#pragma once

#include <string_view>

namespace bulkhead::supervisor {

inline bool IsProxyCommand(std::string_view word) {
  return word == "gateway" || word == "grpc-proxy";
}

// Becomes the bulkhead-proxy beside this program. Returns an exit status if it cannot.
int ExecProxy(char** argv);

}  // namespace bulkhead::supervisor
