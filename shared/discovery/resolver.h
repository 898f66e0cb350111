#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

struct ares_channeldata;

namespace bulkhead::discovery {

struct SrvRecord {
  std::string host;  // Without a final dot.
  uint16_t port = 0;
  uint16_t priority = 0;
  uint16_t weight = 0;
};

// Blocking DNS lookups. A name with no record gives an empty answer; a server that fails or stays
// silent gives an error.
class Resolver {
 public:
  // Each server is IP or IP:port. With none, it follows /etc/resolv.conf.
  static absl::StatusOr<Resolver> Open(const std::vector<std::string>& servers);

  // Sorted by priority, then host and port.
  absl::StatusOr<std::vector<SrvRecord>> LookUpSrv(const std::string& name);
  // IP addresses, as text. It also reads /etc/hosts, and an address resolves to itself.
  absl::StatusOr<std::set<std::string>> LookUpAddresses(const std::string& host);

 private:
  explicit Resolver(ares_channeldata* channel);
  void WaitForAnswers();

  std::unique_ptr<ares_channeldata, void (*)(ares_channeldata*)> channel_;
};

}  // namespace bulkhead::discovery
