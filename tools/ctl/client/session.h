#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "proto/etcd/lease.pb.h"
#include "tools/ctl/client/client.h"

namespace bulkhead::ctl {

// Renews a lease three times in each TTL. Returns OK once the lease has gone or may have: it was
// not renewed for a whole TTL, less `margin`. The first renewal must succeed within
// `first_limit`.
absl::Status KeepAlive(
    Client& client, int64_t lease, Duration first_limit, const std::function<bool()>& cancelled,
    const std::function<absl::Status(const etcdserverpb::LeaseKeepAliveResponse&)>& on_renewal,
    Duration margin = {});

// A lease that a thread keeps alive.
class Session {
 public:
  static absl::StatusOr<std::unique_ptr<Session>> Open(Client& client, int64_t ttl_seconds);
  // Revokes the lease, unless Close was called.
  ~Session();

  int64_t lease() const { return lease_; }
  bool is_lost() const { return is_lost_; }
  // When renewals fail, is_lost becomes true this long before the lease can expire.
  Duration margin() const { return margin_; }
  // Revokes the lease, and so deletes its keys.
  absl::Status Close();

 private:
  Session(Client& client, int64_t lease, Duration margin)
      : client_(client), lease_(lease), margin_(margin) {}

  Client& client_;
  const int64_t lease_;
  const Duration margin_;
  std::atomic<bool> is_lost_ = false;
  std::atomic<bool> is_closing_ = false;
  std::thread renewer_;
};

}  // namespace bulkhead::ctl
