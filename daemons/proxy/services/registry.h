#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "daemons/proxy/services/key_space.h"
#include "daemons/proxy/upstream/rpc.h"
#include "daemons/proxy/upstream/upstream.h"
#include "shared/net/call.h"

namespace bulkhead::proxy {

// Keeps this proxy's key under --resolver-prefix, in the form that etcd's resolver reads, and lists
// the proxies as members, so that a client which syncs its endpoints stays with them.
class Registry {
 public:
  Registry(Upstream& upstream, const KeySpace& keys);

  // Removes the key, or gives up after some seconds.
  void Withdraw(const std::function<void()>& done);
  std::unique_ptr<net::CallHandler> NewMemberList(net::Call& call);

 private:
  class Listing;

  void Step();
  void Ask(const char* path, const std::string& request,
           const std::function<void(std::string_view)>& then);

  Upstream& upstream_;
  const Options& options_;
  const std::string prefix_;  // With the namespace and a final slash.
  int64_t lease_ = 0;
  bool registered_ = false;
  bool failing_ = false;
  Rpc rpc_;
  Timer timer_;
};

}  // namespace bulkhead::proxy
