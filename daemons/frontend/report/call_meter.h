#pragma once

#include <memory>
#include <string_view>

#include "daemons/frontend/report/reports.h"
#include "shared/config/config.h"
#include "shared/loop/event_loop.h"
#include "shared/net/call_observer.h"

namespace bulkhead::frontend {

// Counts and traces the calls of one method, and passes them on to `reports`.
std::shared_ptr<net::CallObserver> NewCallMeter(const EventLoop& loop, const Config& config,
                                                Reports& reports, std::string_view path);

}  // namespace bulkhead::frontend
