#pragma once

#include <optional>

#include "daemons/raft/member/applier_link.h"
#include "daemons/raft/member/context.h"
#include "daemons/raft/member/meter.h"

namespace bulkhead::raft {

// Passes the leader's snapshot to the applier, and the applier's progress back to the leader.
class SnapshotReceiver {
 public:
  SnapshotReceiver(const Context& context, const ApplierLink& applier)
      : context_(context), applier_(applier) {}

  void On(MemberId from, const SnapshotBegin& begin);
  void On(MemberId from, const SnapshotChunk& chunk);
  void OnProgress(const ipc::InstallProgress& progress);
  void OnInstalled(uint64_t transfer);
  void OnApplierDetached();

  // Prompts a sender that has gone quiet, and gives up if it stays so or no longer leads.
  void Advance();

  bool busy() const { return transfer_.has_value(); }

 private:
  struct Transfer {
    MemberId sender{};
    uint64_t id = 0;
    Term term{};
    uint64_t received = 0;
    uint64_t staged = 0;
    bool complete = false;  // It is too late to abort.
    TimePoint moved;
    TimePoint repeated{};  // When the last reply was sent again.
    TransferMeter meter{};
  };

  void Refuse(MemberId sender, uint64_t transfer) const;
  void ReportStaged() const;
  void Abort();
  void End(bool installed);

  const Context& context_;
  const ApplierLink& applier_;
  std::optional<Transfer> transfer_;
};

}  // namespace bulkhead::raft
