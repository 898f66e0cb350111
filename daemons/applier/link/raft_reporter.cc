#include "daemons/applier/link/raft_reporter.h"

#include <string>
#include <utility>

namespace bulkhead::applier {

void RaftReporter::SendStoreState(const Progress& progress, const ServedMark& served,
                                  uint64_t transfer) {
  sent_.progress = {progress.applied_index, progress.applied_index, sent_.progress.slices};
  raft_.Send(ipc::StoreState{progress.applied_index, progress.applied_term, transfer, served.index,
                             served.term, kFormatVersion},
             {cluster_.membership().SerializeAsString()});
}

void RaftReporter::ReportProgress(uint64_t applied_index, uint64_t flushed_index, uint64_t slices) {
  const bool flushed = flushed_index != sent_.progress.flushed_index;
  if (applied_index == sent_.progress.applied_index && slices == sent_.progress.slices && !flushed)
    return;
  if (raft_.port == nullptr) return;
  sent_.progress = {applied_index, flushed_index, slices};
  // Wake Raft only if it can act: by cutting the log, or by sending more entries.
  if (flushed || applied_index < raft_.role.commit) {
    raft_.port->Send(sent_.progress);
  } else {
    raft_.port->SendQuietly(sent_.progress);
  }
}

void RaftReporter::ReportMembers() {
  const uint64_t version = cluster_.list_version();
  if (std::exchange(sent_.member_list_version, version) == version) return;
  std::string list;
  cluster_.ListMembers(list);
  raft_.Send(ipc::Members{}, {list});
}

void RaftReporter::ReportDowngraded(bool downgraded) {
  if (std::exchange(sent_.downgraded, downgraded) == downgraded) return;
  raft_.Send(ipc::Downgraded{downgraded});
}

void RaftReporter::ReportWatched(bool watched) {
  if (raft_.port == nullptr || std::exchange(sent_.watched, watched) == watched) return;
  // Raft has no use for this until an entry wakes it.
  raft_.port->SendQuietly(ipc::Watched{watched});
}

bool RaftReporter::ReportDiverged(bool diverged) {
  if (std::exchange(sent_.diverged, diverged) == diverged) return false;
  raft_.Send(ipc::Diverged{diverged});
  return true;
}

}  // namespace bulkhead::applier
