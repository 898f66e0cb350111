#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#include "daemons/raft/core/types.h"

namespace bulkhead::raft {

// Ends each error that stops a member whose log the others cannot count on.
inline constexpr const char* kHowToReplace =
    "Remove the member from the cluster, add it again, and start it with an empty data directory "
    "and --initial-cluster-state=existing";

inline absl::Status LostEntriesError(MemberId member, Index acknowledged, Index last) {
  return absl::DataLossError(absl::StrCat(
      "member ", Hex(member), " acknowledged entry ", acknowledged, " but its log ends at ", last,
      ": its data was lost or replaced by an older copy. ", kHowToReplace));
}

}  // namespace bulkhead::raft
