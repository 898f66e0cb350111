#include "daemons/frontend/backend/request_meter.h"

#include <utility>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/metrics/metrics.h"
#include "shared/metrics/operations.h"
#include "shared/trace/span.h"

namespace bulkhead::frontend {
namespace {

using ipcpb::Query;
using metrics::Counter;
using metrics::Doubling;
using metrics::Histogram;

constexpr Duration kSlowRead = std::chrono::milliseconds(500);

const metrics::Gauge pending("etcd_server_proposals_pending",
                             "Proposals that wait to be committed and applied.");
const Counter failed("etcd_server_proposals_failed_total",
                     "Proposals that were refused, timed out or were given up.");
const Counter slow_reads("etcd_server_slow_read_indexes_total",
                         "Linearizable reads that waited over 500 ms for the cluster.");
const Counter failed_reads("etcd_server_read_indexes_failed_total",
                           "Linearizable reads that the cluster did not confirm in time.");
const Histogram hashes("etcd_mvcc_hash_duration_seconds", "How long Hash took.",
                       Doubling(0.01, 15));
const Histogram revision_hashes("etcd_mvcc_hash_rev_duration_seconds", "How long HashKV took.",
                                Doubling(0.01, 15));
const metrics::Family<Histogram> durations("etcd_server_request_duration_seconds",
                                           "How long requests took, from a front end and back.",
                                           {"type", "success"}, Doubling(0.001, 14));

OperationHistograms writes([](uint32_t field, const char* success) {
  return durations.With({OperationName(field), success});
});
OperationHistograms reads([](uint32_t field, const char* success) {
  return durations.With({field == Query::kTxnFieldNumber ? "ReadonlyTxn" : "Range", success});
});

}  // namespace

void RequestMeter::Begin(Route route, std::string& envelope, TimePoint now) {
  times_ = {.started = now};
  field_ = OperationOf(envelope);
  route_ = route;
  waiting_ = true;
  counted_ = gave_up_ = false;
  if (IsLogged(route)) pending.Add(1);
  if (trace::current != nullptr) trace_ = *trace::current;
  if (trace_ && route != Route::kMembership && route != Route::kAdmin) {
    trace::Mark(envelope, *trace_);
  }
}

void RequestMeter::OnResult(const ipc::Result& result, TimePoint now) {
  if (result.kind == ipc::Result::kError && result.revision == 0) return;  // Raft refused it.
  if (std::exchange(waiting_, false)) {
    times_.answered = now;
    if (IsLogged(route_)) pending.Add(-1);
    if (route_ == Route::kLinearRead && now - times_.started > kSlowRead) slow_reads.Add();
  }
  if (result.kind != ipc::Result::kApplied && result.kind != ipc::Result::kUnderWay) {
    Count(result.kind != ipc::Result::kError, now);
  }
}

void RequestMeter::End(TimePoint now) {
  Count(/*succeeded=*/false, now);
  if (!std::exchange(waiting_, false)) return;
  if (IsLogged(route_)) {
    pending.Add(-1);
    failed.Add();
  } else if (route_ == Route::kLinearRead) {
    if (now - times_.started > kSlowRead) slow_reads.Add();
    if (gave_up_) failed_reads.Add();
  }
}

void RequestMeter::Count(bool succeeded, TimePoint now) {
  if (std::exchange(counted_, true)) return;
  const Duration took = now - times_.started;
  if (route_ == Route::kPropose) return writes.Of(field_, succeeded).Observe(took);
  if (route_ != Route::kLinearRead && route_ != Route::kLocalQuery) return;
  if (field_ == Query::kRangeFieldNumber || field_ == Query::kTxnFieldNumber) {
    reads.Of(field_, succeeded).Observe(took);
  } else if (succeeded && field_ == Query::kHashFieldNumber) {
    hashes.Observe(took);
  } else if (succeeded && field_ == Query::kHashKvFieldNumber) {
    revision_hashes.Observe(took);
  }
}

}  // namespace bulkhead::frontend
