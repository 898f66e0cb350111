#include "daemons/wal/writer.h"

#include <algorithm>

#include "shared/base/check.h"
#include "shared/base/status.h"

namespace bulkhead::wal {

void Writer::OnAttach(const ipc::Peer& peer, ipc::Port& port) {
  if (failed_ || peer.component != ipc::Component::kRaft) return;
  raft_ = &port;
  // Commit any batch that the last Raft process left, because the new process takes the reported
  // state as durable.
  if (Check(log_.Commit())) port.Send(ipc::LogState{}, {log_.contents().EncodeState()});
}

void Writer::OnDetach(const ipc::Peer& peer) {
  if (peer.component != ipc::Component::kRaft) return;
  raft_ = nullptr;
  pending_ack_.reset();
  reading_.reset();
  paused_ = false;
}

void Writer::OnMessage(const ipc::Peer& peer, const ipc::Message& message) {
  if (failed_ || peer.component != ipc::Component::kRaft) return;
  CHECK(!paused_);
  Check(Handle(message));
}

void Writer::OnTurnEnd() {
  if (!failed_ && Check(log_.background_status()) && Check(AnswerSyncs())) Check(ContinueRead());
}

absl::Status Writer::Handle(const ipc::Message& message) {
  switch (message.type) {
    case ipc::Type::kEntry: {
      const auto entry = message.As<ipc::Entry>();
      return log_.Add({.type = RecordType::kEntry,
                       .index = entry.index,
                       .term = entry.term,
                       .extra = static_cast<uint64_t>(entry.kind),
                       .payload = message.payload});
    }
    case ipc::Type::kSaveIdentity:
      return log_.Add({.type = RecordType::kIdentity, .payload = message.payload});
    case ipc::Type::kSaveHardState: {
      const auto state = message.As<ipc::SaveHardState>();
      return log_.Add({.type = RecordType::kHardState,
                       .index = state.commit,
                       .term = state.term,
                       .extra = state.vote});
    }
    case ipc::Type::kSaveMark: {
      const auto mark = message.As<ipc::SaveMark>();
      return log_.Add({.type = RecordType::kMark,
                       .index = mark.index,
                       .term = mark.term,
                       .extra = mark.reset,
                       .payload = message.payload});
    }
    case ipc::Type::kSync:
      pending_ack_ = ipc::Synced{.sequence = message.As<ipc::Sync>().sequence,
                                 .session = session_,
                                 .last_index = log_.contents().last_index(),
                                 .last_term = log_.contents().last_term()};
      return absl::OkStatus();
    case ipc::Type::kReadLog:
      return BeginRead(message.As<ipc::ReadLog>());
    default:
      return absl::OkStatus();
  }
}

absl::Status Writer::AnswerSyncs() {
  if (!pending_ack_) return absl::OkStatus();
  const ipc::Synced answer = *pending_ack_;
  pending_ack_.reset();
  RETURN_IF_ERROR(log_.Commit());
  raft_->Send(answer);
  return absl::OkStatus();
}

absl::Status Writer::BeginRead(ipc::ReadLog request) {
  // An acknowledgement should not queue behind old entries.
  RETURN_IF_ERROR(AnswerSyncs());
  if (!log_.contents().Holds(request.first)) {
    raft_->Send(ipc::ReadLogDone{.request = request.request});
    return absl::OkStatus();
  }
  request.last = std::min(request.last, log_.contents().last_index());
  auto cursor = log_.Read(request.first, request.last);
  RETURN_IF_ERROR(cursor.status());
  reading_ = Reading{request, std::move(*cursor)};
  return ContinueRead();
}

absl::Status Writer::ContinueRead() {
  if (!reading_) return absl::OkStatus();
  ipc::ReadLog& left = reading_->left;
  while (left.first <= left.last) {
    if (!raft_->HasRoom()) {
      if (!std::exchange(paused_, true)) raft_->PauseReceiving(true);
      return absl::OkStatus();
    }
    const auto entry = reading_->cursor.Next();
    RETURN_IF_ERROR(entry.status());
    raft_->Send(ipc::Entry{.index = entry->index,
                           .term = entry->term,
                           .kind = static_cast<ipc::EntryKind>(entry->extra)},
                {entry->payload});
    if (entry->payload.size() > left.bytes_max) break;
    left.bytes_max -= entry->payload.size();
    ++left.first;
  }
  raft_->Send(ipc::ReadLogDone{.request = left.request});
  reading_.reset();
  if (std::exchange(paused_, false)) raft_->PauseReceiving(false);
  return absl::OkStatus();
}

bool Writer::Check(const absl::Status& status) {
  if (status.ok()) return true;
  failed_ = true;
  on_failure_(status);
  return false;
}

}  // namespace bulkhead::wal
