#pragma once

#include <cstdint>
#include <optional>

#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/link/served_mark.h"
#include "daemons/applier/state/cluster.h"
#include "daemons/applier/store/format.h"

namespace bulkhead::applier {

// Tells Raft about the applier's state. Each Report method is cheap enough for every turn, because
// it sends only a value that the current Raft process has not been sent yet.
class RaftReporter {
 public:
  RaftReporter(const RaftLink& raft, const Cluster& cluster) : raft_(raft), cluster_(cluster) {}

  // A new Raft process has attached, and must be sent everything again.
  void OnAttach() { sent_ = {}; }
  // Raft has adopted the store. Until then it ignored progress, such as that of an entry which its
  // predecessor had sent.
  void OnAdopted() {
    sent_.progress = {};
    sent_.watched.reset();
  }

  // Says where the store ends, which must be flushed up to `progress`. `transfer` names the
  // snapshot that was just received, or is 0.
  void SendStoreState(const Progress& progress, const ServedMark& served, uint64_t transfer);

  // `applied_index` must have left the store's batch, so that Raft sees a stall if RocksDB holds
  // up a write.
  void ReportProgress(uint64_t applied_index, uint64_t flushed_index, uint64_t slices);
  void ReportMembers();
  void ReportDowngraded(bool downgraded);
  void ReportWatched(bool watched);
  // Returns whether the value was new.
  bool ReportDiverged(bool diverged);

 private:
  struct Sent {
    ipc::ApplyProgress progress{};
    std::optional<uint64_t> member_list_version;
    std::optional<bool> downgraded;
    std::optional<bool> watched;
    std::optional<bool> diverged;
  };

  const RaftLink& raft_;
  const Cluster& cluster_;
  Sent sent_;
};

}  // namespace bulkhead::applier
