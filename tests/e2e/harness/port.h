#pragma once

#include <cstdint>
#include <string>

#include "shared/base/fd.h"

namespace bulkhead::e2e {

// A free loopback port that stays ours while its server is down: it is outside the kernel's
// ephemeral range, and no other test process is given it while this object lives.
class Port {
 public:
  Port();

  std::string Address() const { return "127.0.0.1:" + std::to_string(number_); }
  std::string Url() const { return "http://" + Address(); }

  // Invalid if something else is listening.
  Fd Listen() const;
  // Sends `bytes`, and returns all that comes back until the server closes the connection.
  std::string Exchange(const std::string& bytes) const;
  // The whole HTTP response.
  std::string Get(const std::string& path) const;

 private:
  uint16_t number_ = 0;
  Fd claim_;
};

}  // namespace bulkhead::e2e
