#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>

#include "tools/ctl/archive/holds.h"
#include "tools/ctl/archive/log_writer.h"
#include "tools/ctl/client/client.h"

namespace bulkhead::ctl {

// Copies a cluster's committed log to an archive, a step at a time.
class Follower {
 public:
  struct Step {
    // A reason to stop: the archive's disk has failed, or the cluster is not the archive's.
    absl::Status fatal{};
    // Why the cluster could not be followed this time.
    absl::Status failure{};
    // The archive now holds, durably, all that the cluster had at this mark.
    std::optional<archive::Mark> reached{};
  };

  // `newest` is the catalog's newest mark, if it has any.
  Follower(Client& client, LogWriter& log, Holds& holds, uint64_t cluster_id,
           std::optional<archive::Mark> newest, Duration close_every);

  Step Advance();

  uint64_t cluster_id() const { return cluster_id_; }
  // The entry after which the present run begins, if this follower began it.
  std::optional<uint64_t> run_start() const { return run_start_; }
  uint64_t runs_begun() const { return runs_begun_; }
  uint64_t gaps() const { return gaps_; }
  uint64_t files_closed() const { return files_closed_; }

 private:
  // These set `fatal_` where they must.
  absl::Status Poll(archive::Mark& mark);
  absl::Status CheckHistory(const operationspb::Position& position);
  absl::Status CheckVoters(const operationspb::ReadLogResponse& response);
  absl::Status StartOver(const operationspb::Position& position);
  absl::Status CopyUpTo(const operationspb::Position& position);
  absl::Status OnCut(const operationspb::Position& position);
  absl::Status BeginRun(const operationspb::Position& position);
  absl::Status WriteMark(const archive::Mark& mark);
  absl::StatusOr<operationspb::ReadLogResponse> ReadLog(uint64_t after, uint64_t last);
  absl::Status CheckCluster(uint64_t id);
  absl::Status OtherHistory(const std::string& evidence);
  absl::Status Fatal(const absl::Status& status);
  absl::Status CloseIfDue();

  Client& client_;
  LogWriter& log_;
  Holds& holds_;
  uint64_t cluster_id_;
  const Duration close_every_;
  std::optional<archive::Mark> newest_;  // It may not have been written.
  absl::Status fatal_;
  bool has_compared_ = false;  // The cluster's log with the archive's, since the last failure.
  size_t cut_answers_ = 0;     // In a row.
  std::optional<uint64_t> run_start_;
  uint64_t runs_begun_ = 0;
  uint64_t gaps_ = 0;
  uint64_t files_closed_ = 0;
};

}  // namespace bulkhead::ctl
