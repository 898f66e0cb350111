#include "daemons/raft/member/wal_link.h"

#include <absl/strings/str_cat.h>

#include "shared/api/parse.h"
#include "shared/base/check.h"
#include "shared/ipc/messages.h"

namespace bulkhead::raft {

WalLink::WalLink(const Context& context, const peerpb::Identity& identity,
                 const ipcpb::LogState& state)
    : context_(context),
      log_(context.log),
      identity_(identity),
      written_commit_(std::min(Index{state.commit()}, Index{state.last_index()})) {}

void WalLink::OnDetach() {
  ready_ = false;
  restarting_ = true;
  fetching_.reset();
  log_.AbandonSyncs();
  identity_unwritten_ = true;
  if (pending_.size() > 1) pending_.resize(1);
  if (!pending_.empty()) pending_.front().sequence = sequence_ + 1;
}

void WalLink::OnMessage(const ipc::Message& message) {
  switch (message.type) {
    case ipc::Type::kLogState:
      return OnLogState(message.payload);
    case ipc::Type::kSynced:
      return OnSynced(message.As<ipc::Synced>().sequence);
    case ipc::Type::kEntry:
      return OnFetched(message.As<ipc::Entry>(), message.payload);
    case ipc::Type::kReadLogDone:
      return OnFetchDone();
    default:
      return;
  }
}

// All that was not acknowledged is written again, so it does not matter how much of it survived.
void WalLink::OnLogState(std::string_view payload) {
  ipcpb::LogState state;
  if (!ParseMessage(payload, state) || state.identity().empty() ||
      (log_.reset_synced() && Index{state.last_index()} < log_.synced())) {
    return context_.host.Fail(absl::DataLossError(absl::StrCat(
        "the log was synced up to entry ", log_.synced(), ", but after a restart of ",
        "its writer it ends at ", Index{state.last_index()}, ": its files were changed")));
  }
  ready_ = true;
  written_commit_ = std::min({Index{state.commit()}, Index{state.last_index()}, log_.synced()});
}

void WalLink::OnSynced(uint64_t sequence) {
  log_.OnSynced(sequence);
  restarting_ = false;
  if (pending_.empty() || pending_.front().sequence > sequence) return;
  last_wait_ = context_.now() - pending_.front().since;
  last_wait_ended_ = context_.now();
  while (!pending_.empty() && pending_.front().sequence <= sequence) pending_.pop_front();
}

void WalLink::OnFetched(const ipc::Entry& header, std::string_view payload) {
  if (!fetching_ || Index{header.index} != fetching_->last() + 1) return;
  fetching_->Add({Term{header.term}, header.kind, payload});
  fetched_term_ = Term{header.term};
}

void WalLink::OnFetchDone() {
  if (!fetching_) return;
  const Index first = fetching_->first();
  if (fetching_->empty() && first > log_.snapshot_index() && first < log_.tail_first() &&
      first <= fetch_commit_) {
    context_.host.Fail(absl::DataLossError(
        absl::StrCat("the log's files no longer hold entry ", first, ", which was synced")));
  }
  // The log may have changed since the request. If it still has the last of these, it has them all.
  if (log_.Contains({fetching_->last(), fetched_term_})) log_.AddFetched(*std::move(fetching_));
  fetching_.reset();
}

void WalLink::Send() {
  ipc::Port* port = ready_ ? context_.ports.wal : nullptr;
  const bool can_write = port != nullptr && port->HasRoom();
  const bool changed = log_.NeedsSync() || (port != nullptr && identity_unwritten_);
  if (changed && (pending_.empty() || pending_.back().sequence <= sequence_)) {
    pending_.push_back({sequence_ + 1, context_.now(), log_.last()});
  }
  if (can_write && changed) Write(*port);
  if (can_write && !fetching_) Fetch(*port);
}

// Any prefix of these messages must leave a log that makes sense. So the term comes before the
// entries of that term, and a commit index after the entries that it covers.
void WalLink::Write(ipc::Port& port) {
  const Log::Unwritten unwritten = log_.BeginSync(++sequence_);
  if (identity_unwritten_ || identity_stale_) {
    identity_unwritten_ = identity_stale_ = false;
    port.Send(ipc::SaveIdentity{}, {identity_.SerializeAsString()});
  }
  if (unwritten.vote) port.Send(HardState());
  if (unwritten.snapshot_index) {
    port.Send(ipc::SaveMark{Raw(log_.snapshot().index), Raw(log_.snapshot().term), unwritten.reset},
              {log_.snapshot_membership().proto().SerializeAsString()});
  }
  WriteEntries(port, unwritten.first);
  if (written_commit_ != log_.commit()) {
    written_commit_ = log_.commit();
    port.SendQuietly(HardState());
  }
  port.Send(ipc::Sync{sequence_});
}

ipc::SaveHardState WalLink::HardState() const {
  return {Raw(log_.term()), Raw(log_.vote()), Raw(written_commit_)};
}

void WalLink::WriteEntries(ipc::Port& port, Index first) {
  Entry entry;
  for (Index index = first; index <= log_.last();) {
    std::string_view bytes = log_.Read(index, log_.last()).bytes;
    CHECK(!bytes.empty());  // Only synced entries leave the tail.
    for (; TakeEntry(bytes, entry); ++index) {
      port.SendQuietly(ipc::Entry{.index = Raw(index), .term = Raw(entry.term), .kind = entry.kind},
                       {entry.payload});
    }
  }
}

void WalLink::Fetch(ipc::Port& port) {
  const std::optional<Index> first = log_.TakeFetchRequest();
  if (!first) return;
  fetching_.emplace(*first);
  fetch_commit_ = log_.commit();
  port.Send(ipc::ReadLog{++fetches_, Raw(*first), Raw(log_.tail_first() - 1), kFetchBytesMax});
}

Wait WalLink::wait() const {
  const Duration since_last = context_.now() - last_wait_ended_;
  if (pending_.empty()) return {.last = last_wait_, .since_last = since_last};
  return {context_.now() - pending_.front().since, last_wait_, since_last, restarting_,
          pending_.front().last};
}

}  // namespace bulkhead::raft
