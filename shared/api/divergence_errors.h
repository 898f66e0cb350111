#pragma once

#include "shared/api/errors.h"

// The errors of a member whose store is out of service. etcd has none like them.
namespace bulkhead::errors {

inline constexpr Error kDiverged{
    Code::kUnavailable, "bulkhead: this member's data differs from the majority's, or is damaged"};
// For a write that is in no log. etcd's Go client repeats a write only on this code.
inline constexpr Error kDivergedWrite{
    Code::kDeadlineExceeded,
    "bulkhead: this member's data differs from the majority's, or is damaged; "
    "the write was not applied, so try another member"};

}  // namespace bulkhead::errors
