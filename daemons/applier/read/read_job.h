#pragma once

#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <string>

#include "daemons/applier/store/view.h"
#include "shared/ipc/messages.h"

namespace bulkhead::applier {

// One message for a front end: the fields of an ipc::Result, and its payload.
struct Output {
  static Output Response(std::string bytes) { return {.bytes = std::move(bytes)}; }
  static Output Error(const absl::Status& status) {
    return {.kind = ipc::Result::kError,
            .code = static_cast<uint32_t>(status.code()),
            .bytes = std::string(status.message())};
  }

  ipc::Result::Kind kind = ipc::Result::kResponse;
  uint32_t code = 0;
  uint64_t size = 0;
  std::string bytes;
  bool last = true;
};

// A read that may be long. It works in steps, which may run on different threads but all see the
// same state.
class ReadJob {
 public:
  virtual ~ReadJob() = default;

  // Returns nothing if the budget ran out before there was something to send.
  virtual std::optional<Output> Step(const View& view, Budget& budget) = 0;
  // Called on the applier's thread after each step but the last, for what only that thread may do.
  virtual void AfterStep() {}
  // About how much memory the job holds between steps. The default allows for one part of a
  // response.
  virtual size_t HeldBytes() const { return 1 << 20; }
  // After the last output: a job that prefetches what the client is likely to read next, or null.
  // That job sends nothing, and gets one step.
  virtual std::unique_ptr<ReadJob> NewPrefetchJob() { return nullptr; }
};

}  // namespace bulkhead::applier
