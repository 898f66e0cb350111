#include "tests/sim/model_wal.h"

#include "proto/bulkhead/ipc.pb.h"

namespace bulkhead::sim {

void ModelWal::OnAttach(const ipc::Peer& /*peer*/, ipc::Port& port) {
  raft_ = &port;
  ++attachments_;
  report_due_ = true;
  StartSync();
}

void ModelWal::OnDetach(const ipc::Peer& /*peer*/) {
  raft_ = nullptr;
  sync_wanted_ = 0;
}

void ModelWal::OnMessage(const ipc::Peer& /*peer*/, const ipc::Message& message) {
  checker_.Expect(!report_due_, "Raft sends nothing before LogState");
  switch (message.type) {
    case ipc::Type::kSaveIdentity:
      return Record(
          [bytes = std::string(message.payload)](LogFiles& files) { files.identity = bytes; });
    case ipc::Type::kSaveHardState: {
      const auto state = message.As<ipc::SaveHardState>();
      const ipc::SaveHardState& old = files_.hard_state;
      checker_.Expect(state.term > old.term ||
                          (state.term == old.term && (old.vote == 0 || old.vote == state.vote)),
                      "a term never falls and a vote never changes", state.term);
      return Record([state](LogFiles& files) { files.hard_state = state; });
    }
    case ipc::Type::kEntry:
      return OnEntry(message.As<ipc::Entry>(), message.payload);
    case ipc::Type::kSaveMark:
      return OnMark(message.As<ipc::SaveMark>(), message.payload);
    case ipc::Type::kReadLog:
      return OnRead(message.As<ipc::ReadLog>());
    case ipc::Type::kSync:
      sync_wanted_ = message.As<ipc::Sync>().sequence;
      return StartSync();
    default:
      return checker_.Expect(false, "the WAL writer gets only its own messages");
  }
}

void ModelWal::Record(Change change) {
  change(files_);
  unsynced_.push_back(std::move(change));
}

void ModelWal::Persist(size_t changes) {
  for (; changes > 0; --changes, unsynced_.pop_front()) unsynced_.front()(disk_.synced);
}

void ModelWal::OnEntry(const ipc::Entry& header, std::string_view payload) {
  if (header.index <= files_.mark || header.index > files_.last() + 1) {
    return checker_.Expect(false, "an entry follows on from the log", header.index);
  }
  checker_.Expect(header.term <= files_.hard_state.term, "a term is saved before its entries");
  const StoredEntry entry{header.term, header.kind, std::string(payload)};
  checker_.OnWritten(header.index, entry, files_.TermAt(header.index - 1));
  Record([index = header.index, entry](LogFiles& files) {
    files.entries.resize(index - files.mark - 1);
    files.entries.push_back(entry);
  });
}

void ModelWal::OnMark(const ipc::SaveMark& mark, std::string_view payload) {
  if (mark.index < files_.mark ||
      (mark.reset == 0 && (mark.index > files_.last() || files_.TermAt(mark.index) != mark.term))) {
    return checker_.Expect(false, "a mark moves forward, within the log", mark.index);
  }
  Record([mark, bytes = std::string(payload)](LogFiles& files) {
    const size_t dropped = mark.reset != 0 ? files.entries.size() : mark.index - files.mark;
    files.entries.erase(files.entries.begin(), files.entries.begin() + static_cast<long>(dropped));
    files.mark = mark.index;
    files.mark_term = mark.term;
    files.mark_payload = bytes;
  });
}

void ModelWal::OnRead(const ipc::ReadLog& read) {
  // A short answer now and then stands in for large entries.
  const uint64_t bytes_max = simulator().Chance(0.5) ? read.bytes_max : simulator().Below(64);
  size_t bytes = 0;
  for (Index index = read.first;
       index > files_.mark && index <= std::min(read.last, files_.last()) && bytes <= bytes_max;
       ++index) {
    const StoredEntry& entry = files_.At(index);
    raft_->Send(ipc::Entry{.index = index, .term = entry.term, .kind = entry.kind},
                {entry.payload});
    bytes += entry.payload.size();
  }
  raft_->Send(ipc::ReadLogDone{read.request});
}

void ModelWal::StartSync() {
  if (syncing_ || (sync_wanted_ == 0 && !report_due_)) return;
  syncing_ = true;
  After(disk_.sync_time / 2 + simulator().UpTo(disk_.sync_time / 2),
        [this, changes = unsynced_.size(), sequence = std::exchange(sync_wanted_, 0),
         attachment = attachments_] { FinishSync(changes, sequence, attachment); });
}

void ModelWal::FinishSync(size_t changes, uint64_t sequence, uint64_t attachment) {
  if (disk_.hung) {
    return After(std::chrono::milliseconds(20),
                 [=, this] { FinishSync(changes, sequence, attachment); });
  }
  Persist(changes);
  syncing_ = false;
  if (raft_ == nullptr) {
    report_due_ = false;
  } else if (attachment == attachments_ && std::exchange(report_due_, false)) {
    Report();
  } else if (attachment == attachments_) {
    const LogFiles& synced = disk_.synced;
    raft_->Send(ipc::Synced{sequence, self().session, synced.last(), synced.TermAt(synced.last())});
  }
  StartSync();
}

void ModelWal::Report() {
  ipcpb::LogState state;
  state.set_identity(files_.identity);
  state.set_term(files_.hard_state.term);
  state.set_vote(files_.hard_state.vote);
  state.set_commit(files_.hard_state.commit);
  state.set_mark_index(files_.mark);
  state.set_mark_term(files_.mark_term);
  state.set_mark_payload(files_.mark_payload);
  state.set_last_index(files_.last());
  for (Index index = files_.mark + 1; index <= files_.last(); ++index) {
    const StoredEntry& entry = files_.At(index);
    if (index == files_.mark + 1 || entry.term != files_.TermAt(index - 1)) {
      auto& start = *state.add_term_starts();
      start.set_index(index);
      start.set_term(entry.term);
    }
    if (entry.kind == ipc::EntryKind::kMembership) {
      auto& change = *state.add_membership_entries();
      change.set_index(index);
      change.set_term(entry.term);
      change.set_payload(entry.payload);
    }
  }
  raft_->Send(ipc::LogState{}, {state.SerializeAsString()});
}

}  // namespace bulkhead::sim
