#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "daemons/raft/core/message.h"
#include "proto/bulkhead/log.pb.h"

namespace bulkhead::raft {

// The members of a cluster at one point of its log. It is empty before the first entry.
class Membership {
 public:
  Membership() = default;
  explicit Membership(logpb::Membership proto);

  // From an encoded Membership, or the result of an encoded MembershipChange. There is none if the
  // bytes are malformed or name no voter.
  static std::optional<Membership> Parse(std::string_view bytes);
  static std::optional<Membership> ParseChange(std::string_view change);

  const logpb::Membership& proto() const { return proto_; }
  const std::vector<Id>& voters() const { return voters_; }  // Ascending.
  size_t quorum() const { return voters_.size() / 2 + 1; }

  const logpb::Member* Find(Id id) const;
  bool IsVoter(Id id) const;
  bool IsOnlyVoter(Id id) const { return voters_.size() == 1 && voters_.front() == id; }
  bool WasRemoved(Id id) const;

  template <typename Predicate>
  size_t CountVoters(Predicate counts) const {
    size_t count = 0;
    for (const Id id : voters_) count += counts(id) ? 1 : 0;
    return count;
  }
  template <typename Predicate>
  bool HasQuorum(Predicate counts) const {
    return CountVoters(counts) >= quorum();
  }

 private:
  logpb::Membership proto_;
  std::vector<Id> voters_;
};

}  // namespace bulkhead::raft
