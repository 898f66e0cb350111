#pragma once

#include <chrono>
#include <functional>

#include "daemons/applier/store/host.h"
#include "shared/offline/job.h"

namespace bulkhead::applier {

// For a store with no applier around it. A failure ends the command.
class OfflineHost : public Host {
 public:
  TimePoint Now() override { return std::chrono::steady_clock::now(); }
  void WakeAt(TimePoint /*when*/) override {}
  void Run(Lane /*lane*/, std::function<void()> work, std::function<void()> done) override {
    work();
    done();
  }

 protected:
  void OnFailure(const absl::Status& reason) override { offline::Fail(reason); }
};

}  // namespace bulkhead::applier
