#include "daemons/applier/auth/tokens.h"

#include <algorithm>

#include "daemons/applier/store/coding.h"
#include "shared/api/parse.h"
#include "shared/auth/secret.h"

namespace bulkhead::applier {

void Tokens::Load() {
  tokens_.clear();
  by_user_.clear();
  store_.ForEachMeta(MetaKey(MetaTag::kToken), [&](std::string_view key, std::string_view value) {
    Decoder decoder(key);
    const uint64_t index = decoder.BigEndian();
    logpb::Token& token = tokens_[index];
    if (!decoder.ok() || !ParseMessage(value, token)) return false;
    by_user_[token.user()].insert(index);
    return true;
  });
}

const std::string* Tokens::Find(uint64_t index, std::string_view digest) const {
  const auto found = tokens_.find(index);
  if (found == tokens_.end() || !auth::SameSecret(found->second.digest(), digest)) return nullptr;
  return &found->second.user();
}

void Tokens::Issue(uint64_t index, const std::string& user, const std::string& digest) {
  if (tokens_.size() >= kTokensMax) {
    const auto count = [](const auto& entry) { return entry.second.size(); };
    Revoke(*std::ranges::max_element(by_user_, {}, count)->second.begin());
  }
  logpb::Token& token = tokens_[index];
  token.set_user(user);
  token.set_digest(digest);
  by_user_[user].insert(index);
  store_.PutMeta(MetaKey(MetaTag::kToken, index), token.SerializeAsString());
}

void Tokens::Revoke(uint64_t index) {
  const auto found = tokens_.find(index);
  if (found == tokens_.end()) return;
  const auto owner = by_user_.find(found->second.user());
  owner->second.erase(index);
  if (owner->second.empty()) by_user_.erase(owner);
  tokens_.erase(found);
  store_.DeleteMeta(MetaKey(MetaTag::kToken, index));
}

void Tokens::RevokeUser(const std::string& user) {
  while (by_user_.contains(user)) Revoke(*by_user_.at(user).begin());
}

void Tokens::RevokeAll() {
  while (!tokens_.empty()) Revoke(newest());
}

}  // namespace bulkhead::applier
