#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "proto/etcd/kv.pb.h"

// Whether answers can be right. The checks hold even if others write to the cluster meanwhile,
// except to the keys that are being watched.
namespace bulkhead::bench {

absl::Status WrongAnswer(std::string_view what);

// The revisions that one client sees, in answer to one request after another.
class RevisionOrder {
 public:
  absl::Status CheckWrite(const etcdserverpb::ResponseHeader& header);
  absl::Status CheckRead(const etcdserverpb::ResponseHeader& header, bool serializable);

 private:
  int64_t latest_ = 0;
};

// The keys are in range and in order, and agree with the count, the limit and the revision.
absl::Status CheckRange(const etcdserverpb::RangeRequest& request,
                        const etcdserverpb::RangeResponse& response);

// Two answers to one request are the same if their revisions are.
absl::Status CheckSameRange(const etcdserverpb::RangeResponse& first,
                            const etcdserverpb::RangeResponse& later);

// The transaction took its `success` branch, and each operation there has a fitting answer.
absl::Status CheckTxn(const etcdserverpb::TxnRequest& request,
                      const etcdserverpb::TxnResponse& response);

// `response` is to a later read of a key that was given `value` at `revision`.
absl::Status CheckReadBack(std::string_view value, int64_t revision,
                           const etcdserverpb::RangeResponse& response);

// The events of one watch.
class EventOrder {
 public:
  // On one key: every version once, in order.
  absl::Status Check(const mvccpb::Event& event, std::string_view key, bool wants_prev_kv);
  // On a prefix: each put in a later revision than the last.
  absl::Status CheckUnder(const mvccpb::Event& event, std::string_view prefix, bool wants_prev_kv);

 private:
  int64_t version_ = 0;
  int64_t revision_ = 0;
};

}  // namespace bulkhead::bench
