#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "daemons/applier/store/format.h"
#include "shared/metrics/metrics.h"
#include "shared/metrics/slow.h"

// The applier's metrics, and its warnings of slow work.
namespace bulkhead::applier::meter {

extern const metrics::Counter ranges;
extern const metrics::Counter deletes;
extern const metrics::Counter transactions;
extern const metrics::Counter leases_revoked;
extern const metrics::Counter leases_renewed;
extern const metrics::Counter leases_expired;
extern const metrics::Counter rows_purged;
extern const metrics::Gauge open_reads;
extern const metrics::Gauge defragmenting;
extern const metrics::Histogram commits;
extern const metrics::Histogram flushes;
extern const metrics::Histogram defragmentations;

// --warning-apply-duration.
void SetSlowLimit(Duration limit);

void NoteProgress(const Progress& progress);
void CountPut(size_t bytes);
void CountGrant(int64_t ttl);
// `entry` is an InternalRaftRequest, or empty for any other entry.
void CountApply(std::string_view entry, bool succeeded, Duration took);
void CountPurgeStep(Duration pause);
void CountCompaction(Duration took);

// Times a query, if it is a range or a transaction, until its first output.
class QueryTimer {
 public:
  // Times the remainder of a query that continues in the background.
  struct Rest {
    void End(bool succeeded) const;

    metrics::Stopwatch stopwatch;
    std::string description;
  };

  explicit QueryTimer(std::string_view query);
  QueryTimer(const QueryTimer&) = delete;
  QueryTimer& operator=(const QueryTimer&) = delete;
  ~QueryTimer();

  void End(bool succeeded) const;
  // Takes over from the timer of the query that is being answered, if there is one.
  static std::optional<Rest> Defer();

 private:
  std::string_view query_;
  metrics::Stopwatch stopwatch_;
};

}  // namespace bulkhead::applier::meter
