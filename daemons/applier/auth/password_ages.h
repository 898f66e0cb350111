#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace bulkhead::applier {

// The auth revision at which each user got their present password, as far as this applier has seen.
// This is not replicated state: it is not stored, and no entry's effect may depend on it.
class PasswordAges {
 public:
  void OnLoaded(uint64_t auth_revision) {
    set_at_.clear();
    known_since_ = auth_revision;
  }
  void OnSet(const std::string& user, uint64_t auth_revision) { set_at_[user] = auth_revision; }
  void OnDeleted(const std::string& user) { set_at_.erase(user); }

  // Whether an existing user has had the same password since `auth_revision`, if that is known.
  std::optional<bool> IsUnchangedSince(const std::string& user, uint64_t auth_revision) const {
    if (const auto found = set_at_.find(user); found != set_at_.end())
      return found->second <= auth_revision;
    return auth_revision >= known_since_ ? std::optional(true) : std::nullopt;
  }

 private:
  std::map<std::string, uint64_t> set_at_;
  uint64_t known_since_ = 0;
};

}  // namespace bulkhead::applier
