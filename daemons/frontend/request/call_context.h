#pragma once

#include <functional>
#include <memory>

#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/backend/requests.h"
#include "daemons/frontend/caller/callers.h"
#include "shared/config/config.h"
#include "shared/loop/event_loop.h"
#include "shared/net/call.h"

namespace bulkhead::frontend {

struct Reports;

// What a handler needs in order to ask the member for something in its caller's name. A handler is
// made for every call, so it keeps one reference to this rather than six. A class that needs only
// some of these takes those instead.
struct CallContext {
  EventLoop& loop;
  const Config& config;
  const MemberState& member;
  RequestTable& requests;
  Callers& callers;
  Reports& reports;
};

// Makes the handler of a call. It may instead finish the call and return null.
using HandlerFactory = std::function<std::unique_ptr<net::CallHandler>(net::Call&)>;

}  // namespace bulkhead::frontend
