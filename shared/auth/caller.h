#pragma once

#include <cstdint>
#include <string>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/base/wire.h"

namespace bulkhead::auth {

// The auth revision of a caller whose permissions are looked up at each use, and so cannot be out
// of date.
inline constexpr uint64_t kAlwaysCurrent = UINT64_MAX;

// Whether the caller presented a JWT, whose signature stays valid even if its user is changed or
// deleted.
inline bool HasJwt(const logpb::Caller& caller) {
  return !caller.user().empty() && caller.auth_revision() != kAlwaysCurrent;
}

// Adds the caller to an encoded ipcpb.Query. A query without a caller is anonymous.
inline void AppendCaller(std::string& query, const logpb::Caller& caller) {
  wire::AppendBytes(query, ipcpb::Query::kCallerFieldNumber, caller.SerializeAsString());
}

// An encoded ipcpb.Query that the member asks for itself, and which may therefore read any key.
inline std::string OwnQuery(uint32_t field, const google::protobuf::MessageLite& request) {
  std::string query;
  wire::AppendBytes(query, field, request.SerializeAsString());
  logpb::Caller member;
  member.set_is_member(true);
  AppendCaller(query, member);
  return query;
}

}  // namespace bulkhead::auth
