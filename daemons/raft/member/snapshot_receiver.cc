#include "daemons/raft/member/snapshot_receiver.h"

#include <algorithm>

#include "daemons/raft/member/snapshot_sender.h"
#include "shared/base/log.h"

namespace bulkhead::raft {

void SnapshotReceiver::OnBegin(Id from, const Message& message) {
  if (transfer_ && transfer_->id == message.id) return;
  Core& core = context_.core;
  if (message.term != core.term() || from != core.leader_id() || message.id == 0 ||
      applier_.port() == nullptr || (transfer_ && transfer_->complete)) {
    return Reply(from, message.id, kRejected);
  }
  if (core.LearnCommit(message.index, message.log_term) && !applier_.needs_snapshot()) {
    return Reply(from, message.id, kLast);
  }
  if (message.index < context_.log.snapshot_index()) return Reply(from, message.id, kRejected);

  log::Info("receiving a snapshot", {{"leader-id", log::Hex(from)}, {"index", message.index}});
  if (transfer_) transfer_->meter.End(/*succeeded=*/false);
  transfer_ = {.sender = from, .id = message.id, .term = message.term, .moved = context_.now()};
  transfer_->meter.Begin(TransferMeter::Direction::kReceive, from);
  applier_.port()->Send(ipc::InstallBegin{message.id, message.index, message.log_term});
  Reply(from, message.id, 0);
}

void SnapshotReceiver::OnChunk(Id from, const Message& message) {
  if (!transfer_ || transfer_->id != message.id || transfer_->sender != from) {
    return Reply(from, message.id, kRejected);
  }
  if (transfer_->complete || message.sequence < transfer_->received) return;
  if (message.sequence > transfer_->received ||
      message.sequence >= transfer_->staged + kSnapshotWindow) {
    return Abort();
  }
  ++transfer_->received;
  transfer_->complete = message.Has(kLast);
  transfer_->moved = context_.now();
  applier_.port()->Send(ipc::InstallChunk{message.id, transfer_->complete}, {message.data});
}

void SnapshotReceiver::OnProgress(const ipc::InstallProgress& progress) {
  if (!transfer_ || transfer_->id != progress.transfer) return;
  if (progress.failed != 0) return End(kRejected);
  transfer_->staged = progress.chunks;
  transfer_->moved = context_.now();
  Reply(transfer_->sender, transfer_->id, 0, progress.chunks);
}

void SnapshotReceiver::OnInstalled(uint64_t transfer) {
  if (transfer_ && transfer_->id == transfer) End(kLast);
}

void SnapshotReceiver::OnApplierDetached() {
  if (transfer_) End(kRejected);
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
      Reply(transfer_->sender, transfer_->id, 0, transfer_->staged);
    }
  } else if (quiet > timeout) {
    // Switching to a large store takes a while, and the leader must keep the entries after it.
    OnProgress({.transfer = transfer_->id, .chunks = transfer_->staged});
  }
}

void SnapshotReceiver::Reply(Id to, uint64_t id, uint64_t flags, uint64_t staged) const {
  context_.network.Send(
      to, {.kind = Kind::kSnapshotReply, .id = id, .sequence = staged, .flags = flags});
}

void SnapshotReceiver::Abort() {
  applier_.port()->Send(ipc::InstallAbort{transfer_->id});
  End(kRejected);
}

void SnapshotReceiver::End(uint64_t flags) {
  if (flags == kLast) {
    log::Info("installed a snapshot", {{"chunks", transfer_->received}});
  } else {
    log::Warn("gave up receiving a snapshot", {{"chunks", transfer_->received}});
  }
  Reply(transfer_->sender, transfer_->id, flags);
  transfer_->meter.End(flags == kLast);
  transfer_.reset();
}

}  // namespace bulkhead::raft
