#pragma once

#include <absl/status/status.h>

// etcd's errors. Clients recognise them by their text, so not a byte may differ.
namespace bulkhead::errors {

using Code = absl::StatusCode;

struct Error {
  operator absl::Status() const { return status(); }
  absl::Status status() const { return {code, text}; }

  Code code;
  const char* text;
};

inline constexpr Error kEmptyKey{Code::kInvalidArgument, "etcdserver: key is not provided"};
inline constexpr Error kKeyNotFound{Code::kInvalidArgument, "etcdserver: key not found"};
inline constexpr Error kValueProvided{Code::kInvalidArgument, "etcdserver: value is provided"};
inline constexpr Error kLeaseProvided{Code::kInvalidArgument, "etcdserver: lease is provided"};
inline constexpr Error kTooManyOps{Code::kInvalidArgument,
                                   "etcdserver: too many operations in txn request"};
inline constexpr Error kDuplicateKey{Code::kInvalidArgument,
                                     "etcdserver: duplicate key given in txn request"};
inline constexpr Error kInvalidSortOption{Code::kInvalidArgument,
                                          "etcdserver: invalid sort option"};
inline constexpr Error kInvalidClientApiVersion{Code::kInvalidArgument,
                                                "etcdserver: invalid client api version"};
inline constexpr Error kRequestTooLarge{Code::kInvalidArgument, "etcdserver: request is too large"};
inline constexpr Error kCompacted{Code::kOutOfRange,
                                  "etcdserver: mvcc: required revision has been compacted"};
inline constexpr Error kFutureRevision{Code::kOutOfRange,
                                       "etcdserver: mvcc: required revision is a future revision"};
inline constexpr Error kNoSpace{Code::kResourceExhausted,
                                "etcdserver: mvcc: database space exceeded"};
inline constexpr Error kTooManyRequests{Code::kUnknown, "etcdserver: too many requests"};
inline constexpr Error kLeaseNotFound{Code::kNotFound, "etcdserver: requested lease not found"};
inline constexpr Error kLeaseExists{Code::kFailedPrecondition, "etcdserver: lease already exists"};
inline constexpr Error kLeaseTtlTooLarge{Code::kOutOfRange, "etcdserver: too large lease TTL"};
inline constexpr Error kMemberExists{Code::kFailedPrecondition,
                                     "etcdserver: member ID already exist"};
inline constexpr Error kPeerUrlExists{Code::kFailedPrecondition,
                                      "etcdserver: Peer URLs already exists"};
inline constexpr Error kNotEnoughStartedMembers{
    Code::kUnknown, "etcdserver: re-configuration failed due to not enough started members"};
inline constexpr Error kBadMemberUrls{Code::kInvalidArgument,
                                      "etcdserver: given member URLs are invalid"};
inline constexpr Error kMemberNotFound{Code::kNotFound, "etcdserver: member not found"};
inline constexpr Error kNotLearner{Code::kFailedPrecondition,
                                   "etcdserver: can only promote a learner member"};
inline constexpr Error kLearnerNotReady{
    Code::kFailedPrecondition,
    "etcdserver: can only promote a learner member which is in sync with leader"};
inline constexpr Error kTooManyLearners{Code::kFailedPrecondition,
                                        "etcdserver: too many learner members in cluster"};
inline constexpr Error kNoLeader{Code::kUnavailable, "etcdserver: no leader"};
inline constexpr Error kNotLeader{Code::kFailedPrecondition, "etcdserver: not leader"};
inline constexpr Error kLeaderChanged{Code::kUnavailable, "etcdserver: leader changed"};
inline constexpr Error kStopped{Code::kUnavailable, "etcdserver: server stopped"};
inline constexpr Error kTimeout{Code::kUnavailable, "etcdserver: request timed out"};
inline constexpr Error kTimeoutLeaderFailed{
    Code::kUnavailable, "etcdserver: request timed out, possibly due to previous leader failure"};
inline constexpr Error kUnhealthy{Code::kUnavailable, "etcdserver: unhealthy cluster"};
inline constexpr Error kCorrupt{Code::kDataLoss, "etcdserver: corrupt cluster"};
inline constexpr Error kNotForLearner{Code::kFailedPrecondition,
                                      "etcdserver: rpc not supported for learner"};
inline constexpr Error kBadTransferee{Code::kFailedPrecondition,
                                      "etcdserver: bad leader transferee"};
inline constexpr Error kTransferTimeout{
    Code::kUnknown, "etcdserver: request timed out, leader transfer took too long"};
inline constexpr Error kAuthNotEnabled{Code::kFailedPrecondition,
                                       "etcdserver: authentication is not enabled"};
inline constexpr Error kDeadlineExceeded{Code::kDeadlineExceeded, "context deadline exceeded"};
inline constexpr Error kProposalDropped{Code::kUnknown, "raft proposal dropped"};

}  // namespace bulkhead::errors
