#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "proto/bulkhead/log.pb.h"

// Judging members by a number that all of them should have, such as a hash.
namespace bulkhead::applier {

// By member id. A member that has not answered has no row.
using Answers = std::map<uint64_t, uint64_t>;

// The answer of more than half of the voters, if there is one.
std::optional<uint64_t> MajorityAnswer(const Answers& answers, const logpb::Membership& membership);

// Who to blame: nobody if the answers agree, those outside the majority if there is one, and
// otherwise member 0, which stands for the whole cluster.
std::vector<uint64_t> FindDivergent(const Answers& answers, const logpb::Membership& membership);

}  // namespace bulkhead::applier
