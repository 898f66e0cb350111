#include "daemons/raft/member/applier_link.h"

#include <utility>

namespace bulkhead::raft {

void ApplierLink::OnDetach() {
  ready_ = false;
  flushed_ = {};  // The next applier may find less than this one reported.
}

void ApplierLink::OnStore(const StoreSummary& store) {
  if (!std::exchange(ready_, true)) {
    replay_unsent_ = true;
    replay_to_ = log_.commit();
    sent_ = applied_ = {};
    slices_ = 0;
    waiting_since_.reset();
    waited_ = {};
  }
  store_format_ = store.format;
  sent_ = std::max(sent_, store.applied.index);
  OnProgress({Raw(store.applied.index), Raw(store.applied.index), slices_});
}

void ApplierLink::OnProgress(const ipc::ApplyProgress& progress) {
  if (!ready_) return;
  flushed_ = std::max(flushed_, Index{progress.flushed_index});
  log_.SetFlushed(flushed_);
  // A long entry is no stall while its slices go on: every member has the same work to do.
  const bool sliced = std::exchange(slices_, progress.slices) < progress.slices;
  if (Index{progress.applied_index} <= applied_ && !sliced) return;
  applied_ = std::max(applied_, Index{progress.applied_index});
  waiting_since_.reset();
  last_wait_ = std::exchange(waited_, {});
  last_wait_ended_ = context_.now();
}

void ApplierLink::Send() {
  const Index commit = log_.commit();
  if (applied_ < commit) {
    if (!waiting_since_) waiting_since_ = context_.now();
    waited_ = context_.now() - *waiting_since_;
  }
  ipc::Port* const to = port();
  if (to == nullptr) return;
  if (std::exchange(replay_unsent_, false)) to->Send(ipc::ReplayTo{Raw(replay_to_)});
  Entry entry;
  while (sent_ < commit && !needs_snapshot() && to->HasRoom()) {
    std::string_view bytes = log_.Read(sent_ + 1, commit).bytes;
    if (bytes.empty()) return;
    while (TakeEntry(bytes, entry)) {
      to->Send(ipc::Entry{Raw(++sent_), Raw(entry.term), entry.kind, Raw(commit)}, {entry.payload});
    }
  }
}

Wait ApplierLink::wait() const {
  return {waited_, last_wait_, context_.now() - last_wait_ended_, !ready_, applied_ + 1};
}

}  // namespace bulkhead::raft
