#include "shared/tls/watcher.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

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

Watcher::Watcher(EventLoop& loop, Files files, std::function<void(const Material&)> on_change,
                 std::function<void()> upkeep)
    : loop_(loop),
      material_(files.material()),
      on_change_(std::move(on_change)),
      shared_(std::make_shared<Shared>()) {
  shared_->owner = this;
  Export(files.Expiries());
  std::thread([shared = shared_, files = std::move(files), upkeep = std::move(upkeep)]() mutable {
    Watch(shared, files, upkeep);
  }).detach();
}

Watcher::~Watcher() {
  Export({});
  const std::lock_guard lock(shared_->mutex);
  shared_->owner = nullptr;
  shared_->ended.notify_one();
}

void Watcher::Watch(const std::shared_ptr<Shared>& shared, Files& files,
                    const std::function<void()>& upkeep) {
  for (uint64_t polls = 1;; ++polls) {
    if (upkeep && polls % kPollsPerUpkeep == 0) upkeep();
    const bool changed = files.Refresh();
    auto expiries = changed ? files.Expiries() : std::vector<Files::Expiry>();
    std::unique_lock lock(shared->mutex);
    if (changed && shared->owner != nullptr) {
      shared->owner->loop_.Post([shared, material = files.material(), expiries] {
        Watcher* owner = shared->owner;
        if (owner == nullptr) return;
        owner->material_ = material;
        owner->on_change_(material);
        owner->Export(expiries);
      });
    }
    if (shared->ended.wait_for(lock, kPollInterval, [&] { return shared->owner == nullptr; }))
      break;
  }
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
