#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "daemons/applier/store/store.h"
#include "proto/bulkhead/log.pb.h"

namespace bulkhead::applier {

// The simple tokens that are alive, by the index of the entry that issued each. This is replicated
// state, so a token is good at every member and outlives any process. It knows no clock: see
// TokenKeeper.
class Tokens {
 public:
  // At this limit, the user with the most tokens loses their oldest, so no user can push out
  // another's tokens.
  static constexpr size_t kTokensMax = 65536;

  explicit Tokens(Store& store) : store_(store) {}

  void Load();

  // The user whose token it is, or null. Lasts until the next change.
  const std::string* Find(uint64_t index, std::string_view digest) const;
  const absl::btree_map<uint64_t, logpb::Token>& all() const { return tokens_; }
  uint64_t newest() const { return tokens_.empty() ? 0 : tokens_.rbegin()->first; }

  void Issue(uint64_t index, const std::string& user, const std::string& digest);
  void Revoke(uint64_t index);
  void RevokeUser(const std::string& user);
  void RevokeAll();

 private:
  Store& store_;
  absl::btree_map<uint64_t, logpb::Token> tokens_;
  std::map<std::string, absl::btree_set<uint64_t>> by_user_;  // No set is empty.
};

}  // namespace bulkhead::applier
