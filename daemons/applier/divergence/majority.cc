#include "daemons/applier/divergence/majority.h"

namespace bulkhead::applier {

std::optional<uint64_t> MajorityAnswer(const Answers& answers,
                                       const logpb::Membership& membership) {
  std::map<uint64_t, size_t> counts;
  size_t voters = 0;
  for (const logpb::Member& member : membership.members()) {
    if (member.is_learner()) continue;
    ++voters;
    if (const auto found = answers.find(member.id()); found != answers.end())
      ++counts[found->second];
  }
  for (const auto& [answer, count] : counts) {
    if (count > voters / 2) return answer;
  }
  return std::nullopt;
}

std::vector<uint64_t> FindDivergent(const Answers& answers, const logpb::Membership& membership) {
  if (answers.empty()) return {};
  const std::optional<uint64_t> majority = MajorityAnswer(answers, membership);
  const uint64_t expected = majority.value_or(answers.begin()->second);
  std::vector<uint64_t> divergent;
  for (const auto& [member, answer] : answers) {
    if (answer != expected) divergent.push_back(member);
  }
  if (!majority && !divergent.empty()) return {0};
  return divergent;
}

}  // namespace bulkhead::applier
