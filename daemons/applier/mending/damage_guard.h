#pragma once

#include <mutex>

#include "daemons/applier/store/store_directory.h"
#include "shared/config/config.h"

namespace bulkhead::applier {

// The host of all that touches the store. Damage would stop the member. If the store may be
// mended, this records the damage and ends only the process, whose successor is a Quarantine.
class DamageGuard final : public Host {
 public:
  DamageGuard(Host& process, const Config& config, const DatabaseOptions& options)
      : process_(process), config_(config), directory_(process, options, config.store_dir) {}

  TimePoint Now() override { return process_.Now(); }
  void WakeAt(TimePoint when) override { process_.WakeAt(when); }
  void Run(Lane lane, std::function<void()> work, std::function<void()> done) override {
    process_.Run(lane, std::move(work), std::move(done));
  }

 private:
  void OnFailure(const absl::Status& reason) override;

  Host& process_;
  const Config& config_;
  const StoreDirectory directory_;
  std::mutex failing_;
};

}  // namespace bulkhead::applier
