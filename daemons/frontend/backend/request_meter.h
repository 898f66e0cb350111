#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "daemons/frontend/backend/route.h"
#include "shared/base/time.h"
#include "shared/ipc/messages.h"
#include "shared/trace/context.h"

namespace bulkhead::frontend {

// Measures what one Request asks of the rest of the member, and carries its call's trace there.
class RequestMeter {
 public:
  // Marks the envelope if the call is sampled.
  void Begin(Route route, std::string& envelope, TimePoint now);
  void OnResult(const ipc::Result& result, TimePoint now);
  // It timed out, or what it waited for is gone.
  void OnFailure() { gave_up_ = true; }
  void End(TimePoint now);

 private:
  void Count(bool succeeded, TimePoint now);

  TimePoint started_;
  uint32_t field_ = 0;
  Route route_{};
  bool waiting_ = false;  // For the applier's first word.
  bool counted_ = false;
  bool gave_up_ = false;
  std::optional<trace::Context> trace_;  // Kept for a call's later steps.
};

}  // namespace bulkhead::frontend
