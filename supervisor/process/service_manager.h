#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>

#include "shared/ipc/port.h"
#include "shared/loop/event_loop.h"
#include "supervisor/process/observer.h"

namespace bulkhead::supervisor {

// Reports the member's state to systemd, and feeds systemd's watchdog from the supervisor's loop.
// Without NOTIFY_SOCKET it does nothing. It leaves systemd's variables set, so that it works again
// after a re-exec.
class ServiceManager : public Observer {
 public:
  ServiceManager(EventLoop& loop, std::string member_name);

  void OnStarted(const Child& child) override;
  void OnExit(const Child& child, pid_t pid, bool planned) override;
  void OnMemberReady() override;
  void OnReloading() override;
  void OnReloaded(const absl::Status& outcome) override;
  void OnStopping() override;

 private:
  enum class Phase : uint8_t { kStarting, kServing, kReloading, kStopping };

  void Tick();
  void Notify(const std::string& assignments) const;
  std::string StatusText() const;
  uint64_t DiskBytesMoved() const;

  const bool enabled_;
  const std::string member_name_;
  Duration watchdog_{};
  Timer timer_;
  Phase phase_ = Phase::kStarting;
  std::map<pid_t, ipc::Component> daemons_;
  uint64_t disk_bytes_moved_ = 0;
  uint64_t deaths_ = 0;
  std::string last_death_;
  std::string reload_error_;
};

}  // namespace bulkhead::supervisor
