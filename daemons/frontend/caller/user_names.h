#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "daemons/frontend/caller/callers.h"

namespace bulkhead::frontend {

// Names the user behind a call, for logs and reports. Only the applier knows whose a simple token
// is, so the name may come a moment later.
class UserNames {
 public:
  using Receiver = std::function<void(std::string_view user)>;

  // Past either bound, a name that is not cached is given as empty.
  static constexpr size_t kTokensMax = 1024;
  static constexpr size_t kReceiversMax = 65536;

  UserNames(EventLoop& loop, RequestTable& requests, Callers& callers)
      : loop_(loop), requests_(requests), callers_(callers) {}
  UserNames(const UserNames&) = delete;
  UserNames& operator=(const UserNames&) = delete;

  // Calls `receiver` at once or within a second, with an empty name if there is none to be had.
  void Find(const net::Call& call, Receiver receiver);
  // Gives every waiting receiver an empty name.
  void GiveUp();

 private:
  struct Lookup {
    Lookup(UserNames& owner, const logpb::Caller& caller);

    Request request;
    Timer limit;
    std::vector<Receiver> receivers;
  };

  static std::string KeyOf(const logpb::Caller& caller);
  void Finish(const std::string& key, const std::string& user);

  EventLoop& loop_;
  RequestTable& requests_;
  Callers& callers_;
  std::map<std::string, Lookup> lookups_;
  size_t receivers_ = 0;
};

}  // namespace bulkhead::frontend
