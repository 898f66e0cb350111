#include "bulkhead/port.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <stdexcept>

namespace bulkhead::embed {
namespace {

constexpr int kLowestPort = 10000;
constexpr int kAttemptsMax = 10000;

}  // namespace

Port::Port(uint16_t wanted) {
  if (wanted != 0) {
    if (Claim(wanted)) return;
    throw std::runtime_error(Address() + " is in use");
  }
  int ephemeral_first = 32768;
  int ephemeral_last = 60999;
  std::ifstream("/proc/sys/net/ipv4/ip_local_port_range") >> ephemeral_first >> ephemeral_last;
  std::random_device random;
  for (int attempt = 0; attempt < kAttemptsMax; ++attempt) {
    const int number = std::uniform_int_distribution<int>(kLowestPort, UINT16_MAX)(random);
    if ((number < ephemeral_first || number > ephemeral_last) && Claim(number)) return;
  }
  throw std::runtime_error("no port is free outside the ephemeral range");
}

Port::~Port() { close(claim_); }

// Claims the port by binding an abstract socket named after it. Only one process can hold such a
// name, and the kernel frees it however that process ends.
bool Port::Claim(uint16_t number) {
  number_ = number;
  claim_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_un address{.sun_family = AF_UNIX};
  ("bulkhead-test-port-" + std::to_string(number)).copy(address.sun_path + 1, 64);
  if (bind(claim_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 && IsFree()) {
    return true;
  }
  close(claim_);
  return false;
}

bool Port::IsFree() const {
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(number_), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  // Bind without listening. Otherwise a child that another thread forks just now would block the
  // port until its exec.
  const bool free = bind(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  close(fd);
  return free;
}

}  // namespace bulkhead::embed
