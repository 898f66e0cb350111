#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>

#include "daemons/applier/link/served_mark.h"
#include "daemons/applier/store/database.h"
#include "daemons/applier/store/host.h"
#include "daemons/applier/store/key_count_index.h"
#include "shared/config/config.h"
#include "shared/ipc/applied_state.h"
#include "shared/ipc/port.h"

namespace bulkhead::applier {

struct Options {
  DatabaseOptions database;
  // Memory for all sorted ranges together. A range that would exceed it fails.
  size_t sort_bytes_max = 128 << 20;
  int64_t bucket_keys = kBucketKeys;
  // How much work entries get in one turn, as a Budget: about 400 puts, or two milliseconds.
  int64_t slice_bytes = 1 << 20;
  // Shared with this member's earlier and later appliers, if it is set.
  ServedMark* served = nullptr;
  // Shared with the front ends, if it is set.
  ipc::AppliedState* applied = nullptr;
  // Called once, if it is set, when the applier has replayed the log and answers queries.
  std::function<void()> on_serving;
};

// The applier's logic: it applies committed entries to the store in `config.store_dir`, and answers
// queries. One thread drives it.
//
// Before it is destroyed, the host must have finished or dropped all the work that it was given.
// Destroying it without Stop loses what a crash would.
class Applier : public ipc::Endpoint {
 public:
  // `session` is this run's Peer::session. Errors are graded as for Host::Fail. A damaged store
  // that may be mended is no error: the result is then a Quarantine.
  static absl::StatusOr<std::unique_ptr<Applier>> Open(Host& host, const Config& config,
                                                       uint64_t session, const Options& options);

  // Flushes in the background before a planned replacement, so that Stop has little left to flush.
  virtual void FlushAhead(std::function<void()> done) = 0;

  // Makes all that was applied durable, and cuts background work short. Nothing may follow.
  virtual void Stop() = 0;
};

}  // namespace bulkhead::applier
