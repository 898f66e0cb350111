#pragma once

#include "shared/api/errors.h"

// The errors of a member whose data differs from the majority's. etcd has none like them.
namespace bulkhead::errors {

inline constexpr Error kDiverged{Code::kUnavailable,
                                 "bulkhead: this member's data differs from the majority's"};
// For a write that is in no log. etcd's Go client repeats a write only on this code.
inline constexpr Error kDivergedWrite{Code::kDeadlineExceeded,
                                      "bulkhead: this member's data differs from the majority's; "
                                      "the write was not applied, so try another member"};

}  // namespace bulkhead::errors
