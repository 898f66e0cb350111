// Since any policy will do, it matters only whether the RFC's tree of valid policies reaches the
// leaf. So only its deepest level is kept, which cannot grow exponentially as the tree can.

#include "shared/tls/policies.h"

#include <algorithm>
#include <map>
#include <set>

namespace bulkhead::tls {
namespace {

constexpr std::string_view kAnyPolicy("\x55\x1d\x20\x00", 4);

// Each valid policy, and those that it expects of the next certificate.
using Level = std::map<std::string_view, std::set<std::string_view>>;

Level Descend(const Level& above, const Profile& profile, bool honours_any_policy) {
  std::set<std::string_view> expected;
  for (const auto& [policy, next] : above) expected.insert(next.begin(), next.end());
  Level level;
  for (const std::string_view policy : profile.policies) {
    if (policy != kAnyPolicy) {
      if (expected.contains(policy) || above.contains(kAnyPolicy)) level[policy] = {policy};
    } else if (honours_any_policy) {
      for (const std::string_view each : expected) level[each] = {each};
    }
  }
  return level;
}

// Returns false for a mapping that no certificate may have.
bool MapPolicies(const Profile& profile, bool allowed, Level& level) {
  Level mapped;
  for (const auto& [from, to] : profile.policy_mappings) {
    if (!allowed) {
      level.erase(from);
    } else if (from == kAnyPolicy || to == kAnyPolicy) {
      return false;
    } else if (level.contains(from) || level.contains(kAnyPolicy)) {
      mapped[from].insert(to);
    }
  }
  for (auto& [from, expected] : mapped) level[from] = std::move(expected);
  return true;
}

}  // namespace

bool SatisfiesPolicies(const Path& path) {
  if (path.size() == 1) return true;
  // How many more certificates may follow before each rule takes effect.
  int64_t until_explicit = Profile::kUnlimited;
  int64_t until_no_mapping = Profile::kUnlimited;
  int64_t until_no_any = Profile::kUnlimited;
  Level level = {{kAnyPolicy, {kAnyPolicy}}};
  bool all_have_policies = true;
  // The trusted authority takes no part.
  for (size_t i = path.size() - 2; i > 0; --i) {
    const Profile& profile = *path[i];
    const bool self_issued = profile.subject == profile.issuer;
    level = Descend(level, profile, until_no_any > 0 || self_issued);
    all_have_policies &= !profile.policies.empty();
    if (all_have_policies && !MapPolicies(profile, until_no_mapping > 0, level)) return false;
    const int64_t step = self_issued ? 0 : 1;
    until_explicit = std::min(until_explicit - step, profile.require_explicit_policy);
    until_no_mapping = std::min(until_no_mapping - step, profile.inhibit_policy_mapping);
    until_no_any = std::min(until_no_any - step, profile.inhibit_any_policy);
  }
  const Profile& leaf = *path.front();
  const bool needs_policy = until_explicit <= 1 || leaf.require_explicit_policy == 0;
  return !needs_policy || !Descend(level, leaf, until_no_any > 0).empty();
}

}  // namespace bulkhead::tls
