#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <thread>

#include "shared/control/socket.h"
#include "shared/loop/event_loop.h"
#include "shared/tls/material.h"

namespace bulkhead::control {

// Carries out a daemon's kTls orders. They can be tens of megabytes, so they are decoded and parsed
// on a thread, one at a time. An order that is still waiting when a newer one arrives is skipped.
class TlsLoader {
 public:
  // Called on the loop's thread with the outcome of an order.
  using Report = std::function<void(uint64_t ticket, const absl::Status& outcome)>;

  TlsLoader(EventLoop& loop, Report report) : loop_(loop), report_(std::move(report)) {}

  void Take(Sockets::Part order);
  // Carries out the order that was taken earlier, if any, before it returns, and calls `meanwhile`
  // now and then. Later orders need the loop to run.
  void Start(tls::Prepare prepare, const std::function<void()>& meanwhile);

 private:
  struct Prepared {
    uint64_t ticket = 0;
    absl::StatusOr<tls::Install> install;
  };

  Prepared Prepare(const Sockets::Part& order) const;
  void Install(const Prepared& prepared) const;
  void PrepareNext();

  EventLoop& loop_;
  Report report_;
  tls::Prepare prepare_;
  std::optional<Sockets::Part> waiting_;
  bool busy_ = false;
  std::jthread thread_;
};

}  // namespace bulkhead::control
