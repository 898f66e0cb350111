#include "shared/tls/name_checker.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <netdb.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "shared/tls/reverse_names.h"
#include "shared/tls/x509.h"

namespace bulkhead::tls {
namespace {

constexpr size_t kLookupsMax = 64;
// Answers are cached beyond their connection, so that a peer which timed out on a slow resolver
// gets in on its next try, and a peer that is refused does not flood the resolver.
constexpr Duration kKeepMatch = std::chrono::seconds(30);
constexpr Duration kKeepMismatch = std::chrono::seconds(1);

using Addresses = Owned<addrinfo, freeaddrinfo>;

Addresses Resolve(const std::string& host, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const bool whole = host.find('\0') == std::string::npos;
  return Addresses(whole && getaddrinfo(host.c_str(), nullptr, &hints, &found) == 0 ? found
                                                                                    : nullptr);
}

absl::Status LookUp(const std::string& address, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (name.starts_with("*.")) continue;
    const Addresses found = Resolve(name, 0);
    for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
      if (NameOf(*each, NI_NUMERICHOST) == address) return absl::OkStatus();
    }
  }
  const Addresses self = Resolve(address, AI_NUMERICHOST);
  for (const std::string& reverse : self ? ReverseNames(*self) : std::vector<std::string>()) {
    const auto covers = [&](const std::string& name) {
      return name.starts_with("*.") ? absl::EndsWithIgnoreCase(reverse, name.substr(1))
                                    : absl::EqualsIgnoreCase(reverse, name);
    };
    if (std::ranges::any_of(names, covers)) return absl::OkStatus();
  }
  return absl::UnauthenticatedError(absl::StrCat("is not valid for the address ", address,
                                                 ", which is none of ",
                                                 absl::CEscape(absl::StrJoin(names, ", "))));
}

}  // namespace

struct NameChecker::Mailbox {
  std::mutex mutex;
  NameChecker* owner = nullptr;  // Written only on the loop's thread.
};

NameChecker::NameChecker(EventLoop& loop) : loop_(loop), mailbox_(std::make_shared<Mailbox>()) {
  mailbox_->owner = this;
}

NameChecker::~NameChecker() {
  const std::lock_guard lock(mailbox_->mutex);
  mailbox_->owner = nullptr;
}

std::optional<absl::Status> NameChecker::Check(const std::string& address,
                                               const std::vector<std::string>& names,
                                               const std::shared_ptr<Callback>& done) {
  std::erase_if(lookups_, [&](const auto& each) { return each.second.expires <= loop_.now(); });
  const Question question(address, names);
  if (!lookups_.contains(question)) {
    if (lookups_.size() >= kLookupsMax) {
      return absl::ResourceExhaustedError("cannot be checked: too many DNS look-ups are under way");
    }
    std::thread([mailbox = mailbox_, question] {
      const absl::Status answer = LookUp(question.first, question.second);
      const std::lock_guard lock(mailbox->mutex);
      if (mailbox->owner == nullptr) return;
      mailbox->owner->loop_.Post([mailbox, question, answer] {
        if (mailbox->owner != nullptr) mailbox->owner->OnAnswer(question, answer);
      });
    }).detach();
  }
  Lookup& lookup = lookups_[question];
  if (lookup.answer) return lookup.answer;
  std::erase_if(lookup.waiting, [](const auto& each) { return each.expired(); });
  lookup.waiting.push_back(done);
  return std::nullopt;
}

void NameChecker::OnAnswer(const Question& question, const absl::Status& answer) {
  Lookup& lookup = lookups_[question];
  lookup.answer = answer;
  lookup.expires = loop_.now() + (answer.ok() ? kKeepMatch : kKeepMismatch);
  for (const auto& each : std::exchange(lookup.waiting, {})) {
    if (const auto done = each.lock()) (*done)(answer);
  }
}

}  // namespace bulkhead::tls
