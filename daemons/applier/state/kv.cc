#include "daemons/applier/state/kv.h"

#include "daemons/applier/store/meter.h"
#include "shared/api/errors.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;

// Once a response is this large, even single keys are left as gaps.
constexpr size_t kDirectBytesMax = 256 << 10;

bool HasRoom(Response& response) { return response.bytes().size() < kDirectBytesMax; }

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
  if (!store_.suspended()) scan->UseKeyCounts(store_.key_counts(), store_.now());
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

absl::Status Kv::CheckRangeInTxn(const pb::RangeRequest& request) const {
  // Only within a transaction does etcd hold a negative revision against the compaction's.
  const int64_t revision = request.revision();
  if (revision < 0 && revision < store_.progress().compact_revision) return errors::kCompacted;
  return CheckReadable(revision);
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
    const Record shown = options.Present(*record);
    store_.WithValue(shown).AppendField(response.bytes(), pb::RangeResponse::kKvsFieldNumber);
  }
  wire::AppendNumber(response.bytes(), pb::RangeResponse::kCountFieldNumber, 1);
}

void Kv::RunPut(const pb::PutRequest& request, Response* response) {
  const Record* previous = store_.Find(request.key());
  std::string_view value = request.value();
  int64_t lease = request.lease();
  if (previous != nullptr) {
    if (request.ignore_value()) value = store_.WithValue(*previous).value;
    if (request.ignore_lease()) lease = previous->lease;
  }
  if (previous != nullptr && response != nullptr && request.prev_kv()) {
    constexpr uint32_t kField = pb::PutResponse::kPrevKvFieldNumber;
    if (HasRoom(*response)) {
      store_.WithValue(*previous).AppendField(response->bytes(), kField);
    } else {
      AddPrevious(KeyRange::Of(request.key(), {}), store_.now(), kField, *response);
    }
  }
  store_.Put(request.key(), value, lease, previous);
}

Kv::Deletion Kv::BeginDelete(const pb::DeleteRangeRequest& request) const {
  meter::deletes.Add();
  const bool is_range = !request.range_end().empty();
  return {&request, store_.now(),
          is_range ? KeyRange::Of(request.key(), request.range_end()) : KeyRange{}};
}

bool Kv::RunDelete(Deletion& deletion, Response* response, Budget& budget) {
  constexpr uint32_t kField = pb::DeleteRangeResponse::kPrevKvsFieldNumber;
  const pb::DeleteRangeRequest& request = *deletion.request;
  bool wants_previous = response != nullptr && request.prev_kv();
  if (request.range_end().empty()) {
    if (wants_previous && HasRoom(*response)) {
      const Record* previous = store_.Find(request.key());
      if (previous != nullptr) store_.WithValue(*previous).AppendField(response->bytes(), kField);
      wants_previous = false;
    }
    deletion.deleted = store_.Delete(request.key()) ? 1 : 0;
    budget.SpendOnLookup(request.key().size());
  } else if (!store_.DeleteRange(deletion.deleted, deletion.unread, budget)) {
    return false;
  }
  if (response == nullptr || deletion.deleted == 0) return true;
  wire::AppendNumber(response->bytes(), pb::DeleteRangeResponse::kDeletedFieldNumber,
                     deletion.deleted);
  if (wants_previous) {
    AddPrevious(KeyRange::Of(request.key(), request.range_end()), deletion.before, kField,
                *response);
  }
  return true;
}

void Kv::AddPrevious(KeyRange range, Position at, uint32_t field, Response& response) {
  response.AddScan(std::make_unique<RangeScan>(caches_, std::move(range), at, RangeOptions{}),
                   field, /*with_count=*/false);
}

}  // namespace bulkhead::applier
