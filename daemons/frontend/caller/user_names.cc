#include "daemons/frontend/caller/user_names.h"

#include <utility>

#include "shared/api/parse.h"

namespace bulkhead::frontend {
namespace {

constexpr Duration kPatience = std::chrono::seconds(1);

}  // namespace

UserNames::Lookup::Lookup(UserNames& owner, const logpb::Caller& caller)
    : request(owner.requests_,
              [&owner, caller](const Reply& reply) {
                ipcpb::AuthAnswer answer;
                if (reply.status.ok() && ParseMessage(reply.bytes, answer))
                  owner.callers_.NameToken(caller, answer.value());
                owner.Finish(KeyOf(caller), answer.value());
              }),
      limit(owner.loop_, [&owner, caller] { owner.Finish(KeyOf(caller), ""); }) {}

std::string UserNames::KeyOf(const logpb::Caller& caller) { return caller.SerializeAsString(); }

void UserNames::Find(const net::Call& call, Receiver receiver) {
  const logpb::Caller caller = callers_.Identify(call);
  const std::string_view known = callers_.KnownUser(caller);
  if (!known.empty() || caller.token_index() == 0) return receiver(known);
  const std::string key = KeyOf(caller);
  if (receivers_ >= kReceiversMax || (lookups_.size() >= kTokensMax && !lookups_.contains(key)))
    return receiver("");
  const auto [found, is_new] = lookups_.try_emplace(key, *this, caller);
  Lookup& lookup = found->second;
  lookup.receivers.push_back(std::move(receiver));
  ++receivers_;
  if (!is_new) return;
  lookup.limit.StartAfter(kPatience);
  ipcpb::Authorize need;
  need.set_need(ipcpb::Authorize::IDENTITY);
  if (!callers_.Authorize(lookup.request, call, need).ok()) Finish(key, "");
}

void UserNames::GiveUp() {
  while (!lookups_.empty()) Finish(std::string(lookups_.begin()->first), "");
}

void UserNames::Finish(const std::string& key, const std::string& user) {
  const std::vector<Receiver> receivers = std::move(lookups_.at(key).receivers);
  lookups_.erase(key);
  receivers_ -= receivers.size();
  for (const Receiver& receiver : receivers) receiver(user);
}

}  // namespace bulkhead::frontend
