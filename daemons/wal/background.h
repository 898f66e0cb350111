#pragma once

#include <absl/status/status.h>

#include <functional>

namespace bulkhead::wal {

// Does slow file work away from the thread that commits.
class Background {
 public:
  using Job = std::function<absl::Status()>;
  using Done = std::function<void(const absl::Status&)>;

  virtual ~Background() = default;

  // Runs `job` on any thread, and later `done` on the caller's, never from within this call. The
  // caller has one job outstanding at most. Once the caller is destroyed, `done` must not run.
  virtual void Run(Job job, Done done) = 0;
};

}  // namespace bulkhead::wal
