#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "daemons/applier/auth/access.h"
#include "daemons/applier/leader/lease_keeper.h"
#include "daemons/applier/read/read_job.h"
#include "daemons/applier/read/response.h"

// The reads whose cost grows with the number of leases, or of a lease's keys.
namespace bulkhead::applier {

// Appends the lease's keys to `response`, an encoded LeaseTimeToLiveResponse. It has one output.
std::unique_ptr<ReadJob> NewLeaseKeysJob(int64_t lease, std::string response);

// Makes the jobs that answer LeaseLeases, and bounds the memory that they hold together.
class LeaseLister {
 public:
  LeaseLister(const Leases& leases, const LeaseKeeper& keeper) : leases_(leases), keeper_(keeper) {}

  // The job lists the leases of its view: soonest deadline first at the leader, and elsewhere by
  // id. With a `permit`, it fails unless that covers every key of every lease.
  absl::StatusOr<std::unique_ptr<ReadJob>> NewJob(const Header& header,
                                                  std::optional<Access::Permit> permit);

 private:
  const Leases& leases_;
  const LeaseKeeper& keeper_;
  // The leases in all the lists under way. A job may end on any thread, and after this object.
  const std::shared_ptr<std::atomic<size_t>> listed_ = std::make_shared<std::atomic<size_t>>(0);
};

}  // namespace bulkhead::applier
