#include "shared/tls/watcher.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "shared/base/log.h"
#include "shared/metrics/metrics.h"

namespace bulkhead::tls {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(500);
constexpr int kPollsPerUpkeep = 120;

}  // namespace

struct Watcher::Shared {
  std::mutex mutex;
  std::condition_variable ended;
  Watcher* owner = nullptr;  // Written only on the loop's thread.
};

struct Watcher::Change {
  Material material;
  std::vector<std::string> replaced;
  std::vector<Files::Expiry> expiries;
  absl::StatusOr<Install> install;
};

Watcher::Watcher(EventLoop& loop, Files files, Prepare prepare, OnInstalled on_installed,
                 std::function<void()> upkeep)
    : loop_(loop),
      material_(files.material()),
      on_installed_(std::move(on_installed)),
      shared_(std::make_shared<Shared>()) {
  shared_->owner = this;
  Export(files.Expiries());
  std::thread([shared = shared_, files = std::move(files), prepare = std::move(prepare),
               upkeep = std::move(upkeep)]() mutable {
    Watch(shared, files, prepare, upkeep);
  }).detach();
}

Watcher::~Watcher() {
  Export({});
  const std::lock_guard lock(shared_->mutex);
  shared_->owner = nullptr;
  shared_->ended.notify_one();
}

void Watcher::Watch(const std::shared_ptr<Shared>& shared, Files& files, const Prepare& prepare,
                    const std::function<void()>& upkeep) {
  for (uint64_t polls = 1;; ++polls) {
    if (upkeep && polls % kPollsPerUpkeep == 0) upkeep();
    std::shared_ptr<Change> change;
    if (files.Refresh()) {
      change = std::make_shared<Change>(Change{files.material(), files.replaced(), files.Expiries(),
                                               prepare ? prepare(files.material()) : Install()});
    }
    std::unique_lock lock(shared->mutex);
    if (change != nullptr && shared->owner != nullptr) {
      shared->owner->loop_.Post([shared, change = std::move(change)] {
        if (shared->owner != nullptr) shared->owner->Apply(*change);
      });
    }
    if (shared->ended.wait_for(lock, kPollInterval, [&] { return shared->owner == nullptr; }))
      break;
  }
}

void Watcher::Apply(Change& change) {
  if (!change.install.ok()) {
    return log::Warn("cannot use the new TLS files", {{"error", change.install.status()}});
  }
  if (*change.install) (*change.install)();
  material_ = std::move(change.material);
  Export(std::move(change.expiries));
  on_installed_(change.replaced);
}

// A family can only be cleared as a whole, so every watcher's series are set again.
void Watcher::Export(std::vector<Files::Expiry> expiries) const {
  static const metrics::Family<metrics::StateGauge> kExpiry(
      "bulkhead_tls_certificate_expiry_timestamp_seconds",
      "When each certificate in use expires, in seconds since 1970.",
      {"flag", "position", "common_name"});
  static std::mutex mutex;
  static std::map<const Watcher*, std::vector<Files::Expiry>> all;
  const std::lock_guard lock(mutex);
  all[this] = std::move(expiries);
  std::erase_if(all, [](const auto& each) { return each.second.empty(); });
  kExpiry.Clear();
  for (const auto& [watcher, list] : all) {
    for (const Files::Expiry& each : list) {
      kExpiry.With({each.flag, std::to_string(each.position), each.common_name})
          .Set(each.unix_seconds);
    }
  }
}

}  // namespace bulkhead::tls
