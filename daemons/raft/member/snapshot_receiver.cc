#include "daemons/raft/member/snapshot_receiver.h"

#include <algorithm>

#include "daemons/raft/member/snapshot_sender.h"
#include "shared/base/log.h"

namespace bulkhead::raft {

void SnapshotReceiver::On(MemberId from, const SnapshotBegin& begin) {
  if (transfer_ && transfer_->id == begin.transfer) return;
  Core& core = context_.core;
  if (begin.term != core.term() || from != core.leader_id() || begin.transfer == 0 ||
      applier_.port() == nullptr || (transfer_ && transfer_->complete)) {
    return Refuse(from, begin.transfer);
  }
  if (core.LearnCommit(begin.last_entry) && !applier_.needs_snapshot()) {
    return context_.network.Send(from, SnapshotResponse{.transfer = begin.transfer, .done = true});
  }
  if (begin.last_entry.index < context_.log.snapshot_index()) return Refuse(from, begin.transfer);

  log::Info("receiving a snapshot",
            {{"leader-id", Hex(from)}, {"index", Raw(begin.last_entry.index)}});
  if (transfer_) transfer_->meter.End(/*succeeded=*/false);
  transfer_ = {.sender = from, .id = begin.transfer, .term = begin.term, .moved = context_.now()};
  transfer_->meter.Begin(TransferMeter::Direction::kReceive, from);
  const logpb::EtcdMode* const mode = context_.etcd_mode();
  applier_.port()->Send(
      ipc::InstallBegin{begin.transfer, Raw(begin.last_entry.index), Raw(begin.last_entry.term)},
      {mode != nullptr ? mode->SerializeAsString() : ""});
  ReportStaged();
}

void SnapshotReceiver::On(MemberId from, const SnapshotChunk& chunk) {
  if (!transfer_ || transfer_->id != chunk.transfer || transfer_->sender != from) {
    return Refuse(from, chunk.transfer);
  }
  if (transfer_->complete || chunk.sequence < transfer_->received) return;
  if (chunk.sequence > transfer_->received ||
      chunk.sequence >= transfer_->staged + kSnapshotWindow) {
    return Abort();
  }
  ++transfer_->received;
  transfer_->complete = chunk.is_last;
  transfer_->moved = context_.now();
  applier_.port()->Send(ipc::InstallChunk{chunk.transfer, transfer_->complete}, {chunk.data});
}

void SnapshotReceiver::OnProgress(const ipc::InstallProgress& progress) {
  if (!transfer_ || transfer_->id != progress.transfer) return;
  if (progress.failed != 0) return End(/*installed=*/false);
  transfer_->staged = progress.chunks;
  transfer_->moved = context_.now();
  ReportStaged();
}

void SnapshotReceiver::OnInstalled(uint64_t transfer) {
  if (transfer_ && transfer_->id == transfer) End(/*installed=*/true);
}

void SnapshotReceiver::OnApplierDetached() {
  if (transfer_) End(/*installed=*/false);
}

void SnapshotReceiver::Advance() {
  if (!transfer_) return;
  const Duration quiet = context_.now() - transfer_->moved;
  const Duration timeout = context_.config.election_timeout;
  if (!transfer_->complete) {
    if (transfer_->term != context_.core.term() || quiet > kCatchUpPatience * timeout) {
      return Abort();
    }
    // Our reply is lost if our link to the leader is down, and the leader sends nothing without it.
    if (context_.now() - std::max(transfer_->moved, transfer_->repeated) > timeout / 4) {
      transfer_->repeated = context_.now();
      ReportStaged();
    }
  } else if (quiet > timeout) {
    // Switching to a large store takes a while, and the leader must keep the entries after it.
    OnProgress({.transfer = transfer_->id, .chunks = transfer_->staged});
  }
}

void SnapshotReceiver::Refuse(MemberId sender, uint64_t transfer) const {
  context_.network.Send(sender, SnapshotResponse{.transfer = transfer, .refused = true});
}

void SnapshotReceiver::ReportStaged() const {
  context_.network.Send(transfer_->sender, SnapshotResponse{.transfer = transfer_->id,
                                                            .staged = transfer_->staged,
                                                            .store_format = applier_.store_format(),
                                                            .window = kSnapshotWindow});
}

void SnapshotReceiver::Abort() {
  applier_.port()->Send(ipc::InstallAbort{transfer_->id});
  End(/*installed=*/false);
}

void SnapshotReceiver::End(bool installed) {
  if (installed) {
    log::Info("installed a snapshot", {{"chunks", transfer_->received}});
  } else {
    log::Warn("gave up receiving a snapshot", {{"chunks", transfer_->received}});
  }
  context_.network.Send(
      transfer_->sender,
      SnapshotResponse{.transfer = transfer_->id, .done = installed, .refused = !installed});
  transfer_->meter.End(installed);
  transfer_.reset();
}

}  // namespace bulkhead::raft
