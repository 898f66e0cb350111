#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "daemons/raft/etcd/client.h"
#include "proto/bulkhead/note.pb.h"

// Hash checks between the two programs. etcd has an HTTP route for them, and appliers have notes.
namespace bulkhead::raft::etcd {

inline constexpr std::string_view kHashPath = "/members/hashkv";

// Puts our applier's questions to one etcd member. The applier repeats each until it is answered.
class HashAsker {
 public:
  // Returns the answer so far, if the note is a question.
  std::optional<std::string> OnNote(Client& client, std::string_view note);

 private:
  notepb::HashAnswer Answer(Client& client, const notepb::HashQuestion& question);

  uint64_t token_ = 0;
  std::unique_ptr<HttpCall> call_;
};

// The requests of etcd's members that wait for our applier.
class HashCalls {
 public:
  explicit HashCalls(EventLoop& loop) : loop_(loop) {}

  // Returns the note for the applier, or else refuses the request. `exchange` must last until it
  // is withdrawn.
  std::optional<std::string> Begin(uint64_t token, net::HttpExchange& exchange,
                                   std::string_view body);
  void Withdraw(uint64_t token) { waiting_.erase(token); }
  void OnNote(std::string_view note);

 private:
  EventLoop& loop_;
  std::map<uint64_t, net::HttpExchange*> waiting_;
};

}  // namespace bulkhead::raft::etcd
