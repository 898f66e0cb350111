#include "daemons/raft/member/snapshot_sender.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "shared/base/log.h"

namespace bulkhead::raft {

SnapshotSender::Iterator SnapshotSender::Find(uint64_t id) {
  return std::find_if(transfers_.begin(), transfers_.end(),
                      [&](const auto& each) { return each.second.id == id; });
}

void SnapshotSender::OnOpened(const ipc::SnapshotOpened& opened) {
  const auto found = Find(opened.transfer);
  if (found == transfers_.end()) return;
  const EntryId last_entry{Index{opened.index}, Term{opened.term}};
  if (last_entry.index < context_.log.snapshot_index() || last_entry.index == Index{0}) {
    return End(found, "the store is behind the log");
  }
  Transfer& transfer = found->second;
  transfer.index = last_entry.index;
  transfer.moved = context_.now();
  log::Info("sending a snapshot", {{"member-id", Hex(found->first)}, {"index", opened.index}});
  context_.network.Send(found->first, SnapshotBegin{transfer.term, transfer.id, last_entry});
}

void SnapshotSender::OnChunk(const ipc::SnapshotChunk& chunk, std::string_view data) {
  const auto found = Find(chunk.transfer);
  if (found == transfers_.end()) return;
  if (chunk.failed != 0) return End(found, "the store could not be read");
  Transfer& transfer = found->second;
  transfer.last_sent = chunk.last != 0;
  transfer.unstaged.push_back(data.size());
  transfer.moved = context_.now();
  context_.network.Send(found->first, SnapshotChunk{.term = transfer.term,
                                                    .transfer = transfer.id,
                                                    .sequence = transfer.sent++,
                                                    .is_last = transfer.last_sent,
                                                    .data = data});
}

void SnapshotSender::On(MemberId from, const SnapshotResponse& response) {
  const auto found = transfers_.find(from);
  if (found == transfers_.end() || found->second.id != response.transfer) return;
  if (response.refused) return End(found, "the receiver gave up");
  if (response.done) return End(found, nullptr);
  Transfer& transfer = found->second;
  transfer.window = std::clamp(response.window, kFirstReleaseSnapshotWindow, kSnapshotWindow);
  transfer.store_format = response.store_format;
  const uint64_t unstaged = transfer.sent - std::min(response.staged, transfer.sent);
  while (transfer.unstaged.size() > unstaged) transfer.unstaged.pop_front();
  transfer.moved = context_.now();
}

void SnapshotSender::OnLinkDown(MemberId peer) {
  if (const auto found = transfers_.find(peer); found != transfers_.end()) {
    End(found, "the connection was lost");
  }
}

void SnapshotSender::Send() {
  std::erase_if(cooldowns_, [&](const auto& each) { return each.second.until <= context_.now(); });
  ipc::Port* const applier = applier_.port();
  if (applier == nullptr) return;
  const Leader* const leader = context_.core.leader();
  for (auto next = transfers_.begin(); next != transfers_.end();) {
    const auto each = next++;
    Transfer& transfer = each->second;
    if (leader == nullptr || transfer.term != context_.core.term() ||
        !leader->followers().contains(each->first)) {
      End(each, "this member no longer leads the receiver");
    } else if (context_.now() - transfer.moved >
               kCatchUpPatience * context_.config.election_timeout) {
      End(each, "it made no progress");
    } else {
      for (; MayPull(each->first, transfer); ++transfer.pulled) {
        applier->Send(ipc::SnapshotPull{transfer.id, transfer.store_format});
      }
    }
  }
  if (leader != nullptr && !applier_.needs_snapshot()) StartNeeded(*leader);
}

// On a slow link the chunks wait in the store, rather than in the queue before other messages.
bool SnapshotSender::MayPull(MemberId receiver, const Transfer& transfer) const {
  const uint64_t unanswered = transfer.pulled - transfer.sent;
  const std::deque<size_t>& unstaged = transfer.unstaged;
  return !transfer.last_sent && unanswered < kSnapshotPullsMax &&
         unanswered + unstaged.size() < transfer.window &&
         std::reduce(unstaged.begin(), unstaged.end()) < kSnapshotWindowBytes &&
         context_.network.HasRoom(receiver);
}

void SnapshotSender::StartNeeded(const Leader& leader) {
  for (const auto& [id, progress] : leader.followers()) {
    const bool needed =
        progress.next <= context_.log.snapshot_index() || progress.health.needs_snapshot;
    if (!needed || !leader.IsAlive(progress) || !context_.network.HasRoom(id) ||
        transfers_.contains(id) || cooldowns_.contains(id)) {
      continue;
    }
    transfers_[id] = {.id = ++last_id_,
                      .term = context_.core.term(),
                      .index = context_.log.snapshot_index(),
                      .moved = context_.now()};
    transfers_[id].meter.Begin(TransferMeter::Direction::kSend, id);
    applier_.port()->Send(ipc::SnapshotOpen{last_id_});
  }
}

void SnapshotSender::End(Iterator transfer, const char* problem) {
  const std::string member = Hex(transfer->first);
  if (problem == nullptr) {
    log::Info("sent a snapshot", {{"member-id", member}, {"chunks", transfer->second.sent}});
  } else {
    log::Warn("gave up sending a snapshot", {{"member-id", member}, {"reason", problem}});
  }
  cooldowns_[transfer->first] = {context_.now() + context_.config.election_timeout / 2,
                                 transfer->second.index};
  applier_.port()->Send(ipc::SnapshotClose{transfer->second.id});
  transfer->second.meter.End(problem == nullptr);
  transfers_.erase(transfer);
}

Index SnapshotSender::needed_after() const {
  Index index{std::numeric_limits<uint64_t>::max()};
  for (const auto& [id, transfer] : transfers_) index = std::min(index, transfer.index);
  for (const auto& [id, cooldown] : cooldowns_) index = std::min(index, cooldown.index);
  return index;
}

}  // namespace bulkhead::raft
