#pragma once

#include <string_view>

#include "daemons/frontend/backend/member_state.h"
#include "shared/net/http.h"

namespace bulkhead::frontend {

// Each serves its paths, and leaves the rest to `next`. As in etcd, neither asks for a user.
net::HttpService WithMetrics(const Config& config, const MemberState& member,
                             net::HttpService next);
net::HttpService WithDebugPages(const MemberState& member, net::HttpService next);

void CountHealth(bool healthy);
// `path` is that of the request, under /livez or /readyz.
void CountCheck(std::string_view path, std::string_view name, bool passed);

}  // namespace bulkhead::frontend
