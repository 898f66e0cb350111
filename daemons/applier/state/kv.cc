#include "daemons/applier/state/kv.h"

#include <algorithm>

#include "daemons/applier/store/meter.h"
#include "shared/api/errors.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;

// Once a response is this large, even single keys are left as gaps.
constexpr size_t kDirectBytesMax = 256 << 10;

bool HasRoom(Response& response) { return response.bytes().size() < kDirectBytesMax; }

std::strong_ordering Order(const pb::Compare& compare, const Record& record) {
  switch (compare.target()) {
    case pb::Compare::VERSION:
      return record.version <=> compare.version();
    case pb::Compare::CREATE:
      return record.create_revision <=> compare.create_revision();
    case pb::Compare::MOD:
      return record.mod_revision <=> compare.mod_revision();
    case pb::Compare::VALUE:
      return record.value.compare(compare.value()) <=> 0;
    case pb::Compare::LEASE:
      return record.lease <=> compare.lease();
    default:
      return std::strong_ordering::equal;  // As in etcd, which does not validate these enums.
  }
}

bool HoldsFor(const pb::Compare& compare, const Record* record) {
  if (record == nullptr && compare.target() == pb::Compare::VALUE) return false;
  const std::strong_ordering order = Order(compare, record != nullptr ? *record : Record{});
  switch (compare.result()) {
    case pb::Compare::EQUAL:
      return std::is_eq(order);
    case pb::Compare::NOT_EQUAL:
      return std::is_neq(order);
    case pb::Compare::GREATER:
      return std::is_gt(order);
    case pb::Compare::LESS:
      return std::is_lt(order);
    default:
      return true;
  }
}

}  // namespace

absl::Status Kv::CheckReadable(int64_t revision) const {
  if (revision > store_.revision()) return errors::kFutureRevision;
  if (revision > 0 && revision < store_.progress().compact_revision) return errors::kCompacted;
  return absl::OkStatus();
}

std::unique_ptr<RangeScan> Kv::NewScan(const pb::RangeRequest& request) {
  const Position at = request.revision() > 0 ? Position::After(request.revision()) : store_.now();
  auto scan = std::make_unique<RangeScan>(caches_, KeyRange::Of(request.key(), request.range_end()),
                                          at, RangeOptions::Of(request));
  scan->UseKeyCounts(store_.key_counts(), store_.now());
  return scan;
}

absl::Status Kv::Range(const pb::RangeRequest& request, Response& response) {
  RETURN_IF_ERROR(CheckReadable(request.revision()));
  RunRange(request, response);
  return absl::OkStatus();
}

absl::Status Kv::Put(const pb::PutRequest& request, Response* response) {
  RETURN_IF_ERROR(CheckPut(request));
  RunPut(request, response);
  return absl::OkStatus();
}

void Kv::DeleteRange(const pb::DeleteRangeRequest& request, Response* response) {
  RunDelete(request, response);
}

absl::Status Kv::Txn(const pb::TxnRequest& request, Response* response) {
  outcomes_.clear();
  next_outcome_ = 0;
  RETURN_IF_ERROR(Plan(request));
  meter::transactions.Add();
  Run(request, response);
  return absl::OkStatus();
}

absl::Status Kv::Plan(const pb::TxnRequest& request) {
  const bool succeeded = std::all_of(request.compare().begin(), request.compare().end(),
                                     [this](const pb::Compare& compare) { return Holds(compare); });
  outcomes_.push_back(succeeded);
  for (const pb::RequestOp& op : succeeded ? request.success() : request.failure()) {
    RETURN_IF_ERROR(PlanOp(op));
  }
  return absl::OkStatus();
}

absl::Status Kv::PlanOp(const pb::RequestOp& op) {
  switch (op.request_case()) {
    case pb::RequestOp::kRequestRange: {
      // Only within a transaction does etcd hold a negative revision against the compaction's.
      const int64_t revision = op.request_range().revision();
      if (revision < 0 && revision < store_.progress().compact_revision) return errors::kCompacted;
      return CheckReadable(revision);
    }
    case pb::RequestOp::kRequestPut:
      return CheckPut(op.request_put());
    case pb::RequestOp::kRequestDeleteRange:
      // The deletion will scan, perhaps after other operations have written.
      if (!op.request_delete_range().range_end().empty()) store_.PrepareScan();
      return absl::OkStatus();
    case pb::RequestOp::kRequestTxn:
      return Plan(op.request_txn());
    default:
      return errors::kKeyNotFound;
  }
}

absl::Status Kv::CheckPut(const pb::PutRequest& request) {
  if (request.lease() != 0 && leases_.Find(request.lease()) == nullptr) {
    return errors::kLeaseNotFound;
  }
  if ((request.ignore_value() || request.ignore_lease()) && store_.Find(request.key()) == nullptr) {
    return errors::kKeyNotFound;
  }
  return absl::OkStatus();
}

bool Kv::Holds(const pb::Compare& compare) {
  if (compare.range_end().empty()) return HoldsFor(compare, store_.Find(compare.key()));
  const View view = store_.Read();
  KeyCursor cursor(view, KeyRange::Of(compare.key(), compare.range_end()), store_.now(),
                   /*descending=*/false, Budget::Unlimited());
  bool any = false;
  while (cursor.Next()) {
    if (!HoldsFor(compare, cursor.record())) return false;
    any = true;
  }
  return any || HoldsFor(compare, nullptr);
}

void Kv::Run(const pb::TxnRequest& request, Response* response) {
  const bool succeeded = outcomes_[next_outcome_++];
  if (response != nullptr && succeeded) {
    wire::AppendNumber(response->bytes(), pb::TxnResponse::kSucceededFieldNumber, 1);
  }
  for (const pb::RequestOp& op : succeeded ? request.success() : request.failure()) {
    if (response == nullptr) {
      RunOp(op, nullptr);
      continue;
    }
    const size_t item = response->Open(pb::TxnResponse::kResponsesFieldNumber);
    // A ResponseOp numbers its alternatives as a RequestOp does.
    const size_t body = response->Open(op.request_case());
    RunOp(op, response);
    // Last, because only now is the revision known. Fields may come in any order.
    Header{.revision = op.has_request_txn() ? 0 : store_.revision()}.AppendTo(response->bytes());
    response->Close(body);
    response->Close(item);
  }
}

void Kv::RunOp(const pb::RequestOp& op, Response* response) {
  if (op.has_request_put()) {
    RunPut(op.request_put(), response);
  } else if (op.has_request_delete_range()) {
    RunDelete(op.request_delete_range(), response);
  } else if (op.has_request_txn()) {
    Run(op.request_txn(), response);
  } else if (response != nullptr) {
    RunRange(op.request_range(), *response);
  }
}

void Kv::RunRange(const pb::RangeRequest& request, Response& response) {
  meter::ranges.Add();
  if (!request.range_end().empty() || request.revision() > 0 || !HasRoom(response)) {
    response.AddScan(NewScan(request), pb::RangeResponse::kKvsFieldNumber, /*with_count=*/true);
    return;
  }
  const Record* record = store_.Find(request.key());
  if (record == nullptr) return;
  const RangeOptions options = RangeOptions::Of(request);
  if (!options.count_only && options.Passes(*record)) {
    options.Present(*record, buffer_)
        .AppendField(response.bytes(), pb::RangeResponse::kKvsFieldNumber);
  }
  wire::AppendNumber(response.bytes(), pb::RangeResponse::kCountFieldNumber, 1);
}

void Kv::RunPut(const pb::PutRequest& request, Response* response) {
  const Record* previous = store_.Find(request.key());
  std::string_view value = request.value();
  int64_t lease = request.lease();
  if (previous != nullptr) {
    if (request.ignore_value()) value = previous->value;
    if (request.ignore_lease()) lease = previous->lease;
  }
  if (previous != nullptr && response != nullptr && request.prev_kv()) {
    constexpr uint32_t kField = pb::PutResponse::kPrevKvFieldNumber;
    if (HasRoom(*response)) {
      previous->AppendField(response->bytes(), kField);
    } else {
      AddPrevious(KeyRange::Of(request.key(), {}), store_.now(), kField, *response);
    }
  }
  store_.Put(request.key(), value, lease, previous);
}

void Kv::RunDelete(const pb::DeleteRangeRequest& request, Response* response) {
  constexpr uint32_t kField = pb::DeleteRangeResponse::kPrevKvsFieldNumber;
  meter::deletes.Add();
  const Position before = store_.now();
  bool wants_previous = response != nullptr && request.prev_kv();
  int64_t deleted = 0;
  if (request.range_end().empty()) {
    if (wants_previous && HasRoom(*response)) {
      const Record* previous = store_.Find(request.key());
      if (previous != nullptr) previous->AppendField(response->bytes(), kField);
      wants_previous = false;
    }
    deleted = store_.Delete(request.key()) ? 1 : 0;
  } else {
    deleted = store_.DeleteRange(KeyRange::Of(request.key(), request.range_end()));
  }
  if (response == nullptr || deleted == 0) return;
  wire::AppendNumber(response->bytes(), pb::DeleteRangeResponse::kDeletedFieldNumber, deleted);
  if (wants_previous) {
    AddPrevious(KeyRange::Of(request.key(), request.range_end()), before, kField, *response);
  }
}

void Kv::AddPrevious(KeyRange range, Position at, uint32_t field, Response& response) {
  response.AddScan(std::make_unique<RangeScan>(caches_, std::move(range), at, RangeOptions{}),
                   field, /*with_count=*/false);
}

}  // namespace bulkhead::applier
