#include "daemons/frontend/request/validation.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include "shared/api/errors.h"
#include "shared/base/status.h"
#include "shared/net/refusals.h"

namespace bulkhead::frontend {
namespace {

using etcdserverpb::RangeRequest;
using etcdserverpb::RequestOp;
using etcdserverpb::TxnRequest;
using Ops = google::protobuf::RepeatedPtrField<RequestOp>;

constexpr uint64_t kPutOverheadBytes = 256;
// --max-txn-ops bounds each path through nested transactions, which leaves room for hundreds of
// thousands of operations. All of them, with the compares, may be this many times its value.
constexpr uint64_t kTotalOpsFactor = 128;

absl::Status ValidateShape(const TxnRequest& txn, uint64_t budget);

absl::Status ValidateShape(const RequestOp& op, uint64_t budget) {
  switch (op.request_case()) {
    case RequestOp::kRequestRange:
      return Validate(op.request_range());
    case RequestOp::kRequestPut:
      return Validate(op.request_put());
    case RequestOp::kRequestDeleteRange:
      return Validate(op.request_delete_range());
    case RequestOp::kRequestTxn:
      return ValidateShape(op.request_txn(), budget);
    case RequestOp::REQUEST_NOT_SET:
      break;
  }
  return errors::kKeyNotFound;
}

absl::Status ValidateShape(const TxnRequest& txn, uint64_t budget) {
  const uint64_t widest = std::max({txn.compare_size(), txn.success_size(), txn.failure_size()});
  if (widest > budget) return net::Refusal("txn_ops", errors::kTooManyOps);
  for (const auto& compare : txn.compare()) {
    if (compare.key().empty()) return errors::kEmptyKey;
  }
  for (const Ops* branch : {&txn.success(), &txn.failure()}) {
    for (const RequestOp& op : *branch) RETURN_IF_ERROR(ValidateShape(op, budget - widest));
  }
  return absl::OkStatus();
}

uint64_t TotalOps(const TxnRequest& txn) {
  uint64_t total = txn.compare_size();
  for (const Ops* branch : {&txn.success(), &txn.failure()}) {
    for (const RequestOp& op : *branch) {
      total += 1 + (op.has_request_txn() ? TotalOps(op.request_txn()) : 0);
    }
  }
  return total;
}

// The keys that a branch may write. The smaller of two sets always joins the larger, so that deep
// nesting does not go over the same keys at every level.
class Writes {
 public:
  // Returns false if the branch could write a key twice. Like etcd, it misses a delete that runs to
  // "\0", and a nested put against a delete in a later nested transaction.
  bool Collect(const Ops& ops) {
    for (const RequestOp& op : ops) {
      if (!op.has_request_delete_range()) continue;
      const auto& request = op.request_delete_range();
      AddDelete(request.key(),
                request.range_end().empty() ? request.key() + '\0' : request.range_end());
    }
    for (const RequestOp& op : ops) {
      if (op.has_request_txn() && !CollectNested(op.request_txn())) return false;
    }
    return std::all_of(ops.begin(), ops.end(), [this](const RequestOp& op) {
      return !op.has_request_put() || AddPut(op.request_put().key());
    });
  }

 private:
  bool CollectNested(const TxnRequest& txn) {
    Writes success;
    Writes failure;
    if (!success.Collect(txn.success()) || !failure.Collect(txn.failure())) return false;
    success.TakePuts(failure);  // Only one of the two runs, so they may share keys.
    if (DeletesAny(success.puts_) || !TakePuts(success)) return false;
    for (Writes* branch : {&success, &failure}) {
      if (deletes_.size() < branch->deletes_.size()) deletes_.swap(branch->deletes_);
      for (auto& [begin, end] : branch->deletes_) AddDelete(begin, std::move(end));
    }
    return true;
  }

  // Returns false if the two had a key in common.
  bool TakePuts(Writes& other) {
    if (puts_.size() < other.puts_.size()) puts_.swap(other.puts_);
    puts_.merge(other.puts_);
    return other.puts_.empty();
  }

  bool Deletes(std::string_view key) const {
    const auto after = deletes_.upper_bound(key);
    return after != deletes_.begin() && key < std::prev(after)->second;
  }

  bool DeletesAny(const std::set<std::string_view>& keys) const {
    if (keys.size() < deletes_.size()) {
      return std::ranges::any_of(keys, [this](std::string_view key) { return Deletes(key); });
    }
    return std::ranges::any_of(deletes_, [&](const auto& range) {
      const auto first = keys.lower_bound(range.first);
      return first != keys.end() && *first < range.second;
    });
  }

  bool AddPut(std::string_view key) { return !Deletes(key) && puts_.insert(key).second; }

  void AddDelete(std::string_view begin, std::string end) {
    if (end <= begin) return;
    auto next = deletes_.upper_bound(begin);
    if (next != deletes_.begin() && std::prev(next)->second >= begin) begin = (--next)->first;
    for (; next != deletes_.end() && next->first <= end; next = deletes_.erase(next)) {
      if (end < next->second) end = std::move(next->second);
    }
    deletes_.emplace(begin, std::move(end));
  }

  std::set<std::string_view> puts_;
  std::map<std::string_view, std::string> deletes_;  // Disjoint ranges: end by beginning.
};

bool HasDuplicates(const Ops& ops) {
  if (ops.size() == 1 && !ops[0].has_request_txn()) return false;  // The usual compare-and-swap.
  return !Writes().Collect(ops);
}

uint64_t BranchCost(const Ops& ops) {
  uint64_t cost = 0;
  for (const RequestOp& op : ops) {
    if (op.has_request_put()) cost += QuotaCost(op.request_put());
    if (op.has_request_txn()) cost += QuotaCost(op.request_txn());
  }
  return cost;
}

}  // namespace

absl::Status Validate(const RangeRequest& request) {
  if (request.key().empty()) return errors::kEmptyKey;
  if (!RangeRequest::SortOrder_IsValid(request.sort_order()) ||
      !RangeRequest::SortTarget_IsValid(request.sort_target())) {
    return errors::kInvalidSortOption;
  }
  return absl::OkStatus();
}

absl::Status ValidateForStream(const RangeRequest& request) {
  RETURN_IF_ERROR(Validate(request));
  if (request.sort_order() == RangeRequest::DESCEND ||
      (request.sort_order() == RangeRequest::ASCEND &&
       request.sort_target() != RangeRequest::KEY)) {
    return absl::UnimplementedError("RangeStream does not support custom sort orders");
  }
  if (request.min_mod_revision() != 0 || request.max_mod_revision() != 0 ||
      request.min_create_revision() != 0 || request.max_create_revision() != 0) {
    return absl::UnimplementedError("RangeStream does not support revision filters");
  }
  return absl::OkStatus();
}

absl::Status Validate(const etcdserverpb::PutRequest& request) {
  if (request.key().empty()) return errors::kEmptyKey;
  if (request.ignore_value() && !request.value().empty()) return errors::kValueProvided;
  if (request.ignore_lease() && request.lease() != 0) return errors::kLeaseProvided;
  return absl::OkStatus();
}

absl::Status Validate(const etcdserverpb::DeleteRangeRequest& request) {
  return request.key().empty() ? errors::kEmptyKey : absl::OkStatus();
}

absl::Status Validate(const TxnRequest& request, uint64_t max_txn_ops) {
  RETURN_IF_ERROR(ValidateShape(request, max_txn_ops));
  if ((TotalOps(request) + kTotalOpsFactor - 1) / kTotalOpsFactor > max_txn_ops) {
    return net::Refusal("txn_ops", errors::kTooManyOps);
  }
  if (HasDuplicates(request.success()) || HasDuplicates(request.failure()))
    return errors::kDuplicateKey;
  return absl::OkStatus();
}

uint64_t QuotaCost(const etcdserverpb::PutRequest& request) {
  return kPutOverheadBytes + request.key().size() + request.value().size();
}

uint64_t QuotaCost(const TxnRequest& request) {
  return std::max(BranchCost(request.success()), BranchCost(request.failure()));
}

TxnKind Classify(const TxnRequest& request) {
  TxnKind kind = TxnKind::kSerializableRead;
  for (const Ops* branch : {&request.success(), &request.failure()}) {
    for (const RequestOp& op : *branch) {
      if (!op.has_request_range()) return TxnKind::kWrite;
      if (!op.request_range().serializable()) kind = TxnKind::kLinearRead;
    }
  }
  return kind;
}

}  // namespace bulkhead::frontend
