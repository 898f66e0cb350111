#pragma once

#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <string_view>

#include "daemons/applier/offline/offline_host.h"
#include "daemons/applier/state/state_machine.h"
#include "daemons/applier/store/store_directory.h"
#include "shared/disk/paths.h"

namespace bulkhead::applier {

// A store in a scratch directory, to which a command applies entries in order to reach some past
// state. It removes the directory when it goes.
class Replica {
 public:
  struct State {
    std::shared_ptr<const View> view;
    Progress progress;
  };

  // `dir` must exist.
  explicit Replica(const disk::Path& dir);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  const disk::Path& dir() const { return dir_; }
  StoreDirectory& directory() { return directory_; }
  absl::Status Load(absl::StatusOr<std::shared_ptr<Database>> database);

  // The result is to be the last state at this revision.
  void StopAfter(int64_t revision) { revision_max_ = revision; }
  // Whether an entry has passed that revision. No other may then be applied.
  bool stopped() const { return progress().revision > revision_max_; }
  // The entry must be the next.
  absl::Status Apply(const ipc::Entry& entry, std::string_view payload);

  const Progress& progress() const { return state_->store().progress(); }
  const Cluster& cluster() const { return state_->cluster(); }
  // False once an entry has been applied in parts, since that changes the running digest.
  bool digest_is_comparable() const { return digest_is_comparable_; }
  // It must be dropped before the replica.
  State Result();

 private:
  absl::Status ApplyWhole(const ipc::Entry& entry, std::string_view payload);

  const disk::Path dir_;
  OfflineHost host_;
  StoreDirectory directory_;
  std::unique_ptr<StateMachine> state_;
  Response response_;
  int64_t revision_max_ = INT64_MAX;
  std::optional<State> at_revision_max_;
  bool digest_is_comparable_ = true;
  int64_t uncommitted_ = 0;  // As a Budget counts.
};

}  // namespace bulkhead::applier
