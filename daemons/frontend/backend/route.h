#pragma once

#include <cstddef>
#include <cstdint>

namespace bulkhead::frontend {

// The path that a request takes through the member. Its "envelope" is the protobuf message named
// here, which wraps the client's request as one field.
enum class Route : uint8_t {
  kPropose,     // A field of InternalRaftRequest, through the log.
  kMembership,  // A field of Admin, through the log.
  kAdmin,       // A field of Admin that is safe to repeat.
  kLinearRead,  // A field of Query, after a ReadIndex round.
  kLeaderCall,  // A field of Query, to the leader's applier.
  kLocalQuery,  // A field of Query, to this member's applier as it stands.
};
inline constexpr size_t kRouteCount = 6;

// Whether the request becomes a log entry, and so must never be carried out twice.
inline bool IsLogged(Route route) {
  return route == Route::kPropose || route == Route::kMembership;
}

}  // namespace bulkhead::frontend
