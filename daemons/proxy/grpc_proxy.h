#pragma once

#include <absl/status/status.h>

#include <functional>
#include <memory>
#include <vector>

#include "daemons/proxy/flags/options.h"
#include "shared/discovery/srv.h"
#include "shared/loop/event_loop.h"

namespace bulkhead::proxy {

// Serves etcd's API from a cluster. It must last as long as the process, as its threads do.
class GrpcProxy {
 public:
  GrpcProxy(EventLoop& loop, const Options& options);
  ~GrpcProxy();

  absl::Status Start(const std::vector<discovery::Target>& targets);
  // Withdraws its registration, and gives the open calls a moment to finish.
  void Stop(std::function<void()> done);

 private:
  struct Parts;

  EventLoop& loop_;
  const Options& options_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace bulkhead::proxy
