#pragma once

#include <cstdint>
#include <string>

namespace bulkhead::embed {

// A free loopback port that stays ours while its server is down: it is outside the kernel's
// ephemeral range, and this class gives it to nobody else, in any process, while the object lives.
class Port {
 public:
  // With 0, any such port. Throws if it cannot be had.
  explicit Port(uint16_t wanted = 0);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port();

  uint16_t number() const { return number_; }
  std::string Address() const { return "127.0.0.1:" + std::to_string(number_); }
  std::string Url() const { return "http://" + Address(); }
  // Whether nothing listens on it.
  bool IsFree() const;

 private:
  bool Claim(uint16_t number);

  uint16_t number_ = 0;
  int claim_ = -1;
};

}  // namespace bulkhead::embed
