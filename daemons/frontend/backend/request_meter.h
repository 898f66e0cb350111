#pragma once

#include <algorithm>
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
  // When the request reached each stage, or else TimePoint::max().
  struct Times {
    TimePoint started = TimePoint::max();
    TimePoint sent = TimePoint::max();      // For the first time.
    TimePoint answered = TimePoint::max();  // The first result from the applier.
  };

  const Times& times() const { return times_; }

  // Adds the trace's id to the envelope if the call is sampled.
  void Begin(Route route, std::string& envelope, TimePoint now);
  void OnSent(TimePoint now) { times_.sent = std::min(times_.sent, now); }
  void OnResult(const ipc::Result& result, TimePoint now);
  // The request failed, rather than being abandoned by its client.
  void OnFailure() { gave_up_ = true; }
  void End(TimePoint now);

 private:
  void Count(bool succeeded, TimePoint now);

  Times times_;
  uint32_t field_ = 0;
  Route route_{};
  bool waiting_ = false;  // The applier has sent nothing for this request yet.
  bool counted_ = false;
  bool gave_up_ = false;
  std::optional<trace::Context> trace_;  // Kept for a call's later steps.
};

}  // namespace bulkhead::frontend
