#pragma once

#include <cstdint>

#include "proto/etcd/auth.pb.h"

// Requests whose effect on an etcd member cannot be told from the log. In etcd mode a front end
// refuses them, and an applier stops at one that came through etcd.
namespace bulkhead {

// etcd compares a grant only with the first permission that has its key, and beyond a dozen its
// sort is not stable. It then replaces an equal range, or else keeps that beside the new one.
inline bool DependsOnEtcdsSorting(
    const google::protobuf::RepeatedPtrField<authpb::Permission>& held,
    const authpb::Permission& granted) {
  constexpr int kStablySortedMax = 12;
  if (held.size() <= kStablySortedMax) return false;
  int with_key = 0;
  bool narrows = false;
  for (const authpb::Permission& each : held) {
    if (each.key() != granted.key()) continue;
    ++with_key;
    narrows |= each.range_end() == granted.range_end() && each.permtype() != granted.permtype() &&
               granted.permtype() != authpb::Permission::READWRITE;
  }
  return with_key > 1 && narrows;
}

// Under both NOSPACE and CORRUPT, etcd 3.5 obeys the last change of alarms until it restarts.
inline bool AllowsBothAlarms(uint64_t etcd_minor) { return etcd_minor != 5; }

}  // namespace bulkhead
