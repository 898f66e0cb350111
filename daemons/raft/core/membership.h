#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "daemons/raft/core/types.h"
#include "proto/bulkhead/log.pb.h"

namespace bulkhead::raft {

// The members of a cluster at one point of its log: the thesis's configuration.
// It is empty before the first entry.
class Membership {
 public:
  Membership() = default;
  explicit Membership(logpb::Membership proto);

  // From an encoded Membership, or the result of an encoded MembershipChange. There is none if the
  // bytes are malformed or name no voter.
  static std::optional<Membership> Parse(std::string_view bytes);
  static std::optional<Membership> ParseChange(std::string_view change);

  const logpb::Membership& proto() const { return proto_; }
  // Both ascend. Members are voters or learners.
  const std::vector<MemberId>& members() const { return members_; }
  const std::vector<MemberId>& voters() const { return voters_; }
  size_t quorum() const { return voters_.size() / 2 + 1; }

  const logpb::Member* Find(MemberId id) const;
  bool IsVoter(MemberId id) const;
  bool IsOnlyVoter(MemberId id) const { return voters_.size() == 1 && voters_.front() == id; }
  bool WasRemoved(MemberId id) const;

  template <typename Predicate>
  size_t CountVoters(Predicate counts) const {
    size_t count = 0;
    for (const MemberId id : voters_) count += counts(id) ? 1 : 0;
    return count;
  }
  template <typename Predicate>
  bool HasQuorum(Predicate counts) const {
    return CountVoters(counts) >= quorum();
  }

 private:
  logpb::Membership proto_;
  std::vector<MemberId> members_;
  std::vector<MemberId> voters_;
};

}  // namespace bulkhead::raft
