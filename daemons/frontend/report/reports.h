#pragma once

#include <list>

#include "daemons/frontend/report/audit_trail.h"
#include "daemons/frontend/report/load_tally.h"
#include "daemons/frontend/report/slow_calls.h"

namespace bulkhead::frontend {

// Whatever is told of calls, beyond their metrics.
struct Reports {
  Reports(EventLoop& loop, const Config& config, const MemberState& member, RequestTable& requests,
          Callers& callers)
      : user_names(loop, requests, callers),
        slow_calls(loop, member, user_names),
        audit(loop, config, member, user_names) {}
  Reports(const Reports&) = delete;
  Reports& operator=(const Reports&) = delete;
  ~Reports() {
    user_names.GiveUp();
    audit.EndStrangerPeriod();
  }

  UserNames user_names;
  SlowCalls slow_calls;
  AuditTrail audit;
  std::list<LoadTally> tallies;  // Empty unless somebody is measuring the load.
};

}  // namespace bulkhead::frontend
