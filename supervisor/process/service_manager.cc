#include "supervisor/process/service_manager.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/priority/kernel.h"
#include "shared/systemd/sockets.h"

namespace bulkhead::supervisor {
namespace {

constexpr Duration kTick = std::chrono::seconds(2);
constexpr int kPingsPerWatchdog = 4;
constexpr Duration kExtension = std::chrono::seconds(30);
constexpr uint64_t kProgressBytesMin = 256 << 10;  // Far more than an idle member moves in a tick.
// systemd drops any message of over 4 KiB, and quoting can turn one byte into four.
constexpr size_t kQuotedBytesMax = 200;

int64_t Micros(Duration duration) { return duration / std::chrono::microseconds(1); }

// Shortens and quotes text for a status. A bare newline would begin another assignment.
std::string Brief(std::string_view text) { return Quote(text.substr(0, kQuotedBytesMax)); }

}  // namespace

ServiceManager::ServiceManager(EventLoop& loop, std::string member_name)
    : enabled_(secure_getenv("NOTIFY_SOCKET") != nullptr),
      member_name_(std::move(member_name)),
      timer_(loop, [this] { Tick(); }) {
  if (!enabled_) return;
  watchdog_ = systemd::WatchdogTimeout();
  timer_.StartAfter({});
}

void ServiceManager::OnStarted(const Child& child) { daemons_[child.pid] = child.component(); }

void ServiceManager::OnExit(const Child& child, pid_t pid, bool planned) {
  daemons_.erase(pid);
  if (planned) return;
  ++deaths_;
  last_death_ = absl::StrCat(child.name(), ", ", Brief(child.exit_reason));
  Notify("");
}

void ServiceManager::OnMemberReady() {
  if (phase_ != Phase::kStarting) return;
  phase_ = Phase::kServing;
  Notify("READY=1\n");
}

void ServiceManager::OnReloading() {
  // A reload ends with READY=1, which must not be sent for a member that is still starting.
  if (phase_ != Phase::kServing) return;
  phase_ = Phase::kReloading;
  Notify(
      absl::StrCat("RELOADING=1\nMONOTONIC_USEC=", Micros(Clock::now().time_since_epoch()), "\n"));
}

void ServiceManager::OnReloaded(const absl::Status& outcome) {
  reload_error_ = outcome.ok() ? "" : Brief(ToStd(outcome.message()));
  if (phase_ != Phase::kReloading) return Notify("");
  phase_ = Phase::kServing;
  Notify("READY=1\n");
}

void ServiceManager::OnStopping() {
  if (std::exchange(phase_, Phase::kStopping) != Phase::kStopping) Notify("STOPPING=1\n");
}

// Replaying a log or receiving a snapshot may outlast the unit's timeout, and a restart would only
// begin that work again. So the timeout is extended while the daemons move data. It is not extended
// for a member that only waits for a quorum.
void ServiceManager::Tick() {
  const bool watched = watchdog_ > Duration{};
  timer_.StartAfter(watched ? std::min(kTick, watchdog_ / kPingsPerWatchdog) : kTick);
  const std::string ping = watched ? "WATCHDOG=1\n" : "";
  if (phase_ == Phase::kServing) {
    if (watched) systemd::Notify(ping);
    return;
  }
  const uint64_t before = std::exchange(disk_bytes_moved_, DiskBytesMoved());
  const bool working = disk_bytes_moved_ >= before + kProgressBytesMin;
  Notify(working ? absl::StrCat(ping, "EXTEND_TIMEOUT_USEC=", Micros(kExtension), "\n") : ping);
}

uint64_t ServiceManager::DiskBytesMoved() const {
  uint64_t total = 0;
  for (const auto& [pid, component] : daemons_) {
    if (component != ipc::Component::kWal && component != ipc::Component::kApply) continue;
    const std::string counters = priority::ReadKernelFile(absl::StrCat("/proc/", pid, "/io"));
    for (absl::string_view line : absl::StrSplit(counters, '\n')) {
      uint64_t bytes = 0;
      if ((absl::ConsumePrefix(&line, "rchar:") || absl::ConsumePrefix(&line, "wchar:")) &&
          absl::SimpleAtoi(line, &bytes)) {
        total += bytes;
      }
    }
  }
  return total;
}

void ServiceManager::Notify(const std::string& assignments) const {
  if (!enabled_) return;
  systemd::Notify(absl::StrCat(assignments, "STATUS=", StatusText()));
}

std::string ServiceManager::StatusText() const {
  constexpr std::array kPhases = {"is starting: reading its data, and waiting for a quorum",
                                  "is serving", "is reloading", "is stopping"};
  std::string text =
      absl::StrCat("Member ", Brief(member_name_), " ", kPhases[static_cast<size_t>(phase_)]);
  if (deaths_ > 0) absl::StrAppend(&text, "; daemon deaths: ", deaths_, " (", last_death_, ")");
  if (!reload_error_.empty()) absl::StrAppend(&text, "; the last reload failed: ", reload_error_);
  return text;
}

}  // namespace bulkhead::supervisor
