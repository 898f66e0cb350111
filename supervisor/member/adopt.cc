#include "supervisor/member/adopt.h"

#include <systemd/sd-daemon.h>

#include <chrono>

#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/base/time.h"

namespace bulkhead::supervisor {
namespace {

constexpr Duration kLogPause = std::chrono::seconds(5);
// Two minutes from each sign of progress, which covers the steps that report none.
constexpr const char* kStillWorking = "STATUS=Adopting etcd's data\nEXTEND_TIMEOUT_USEC=120000000";

}  // namespace

absl::Status Adopt(const Config& config, data_dir::Adoption& adoption) {
  log::Info("adopting etcd's data directory",
            {{"data-dir", config.data_dir}, {"wal-dir", config.wal_dir}});
  TimePoint next_line = std::chrono::steady_clock::now() + kLogPause;
  const auto on_progress = [&next_line](const offline::Progress& progress) {
    sd_notify(/*unset_environment=*/0, kStillWorking);
    const TimePoint now = std::chrono::steady_clock::now();
    if (now < next_line) return;
    next_line = now + kLogPause;
    log::Info("still adopting", {{"stage", progress.stage},
                                 {"done-bytes", progress.done},
                                 {"total-bytes", progress.total}});
  };
  const auto on_warning = [](const std::string& warning) {
    log::Warn("a problem while adopting", {{"warning", warning}});
  };
  RETURN_IF_ERROR(adoption.Run({on_progress, on_warning}));
  log::Info("adopted etcd's data directory, and set its files aside");
  return absl::OkStatus();
}

}  // namespace bulkhead::supervisor
