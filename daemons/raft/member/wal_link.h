#pragma once

#include <deque>
#include <optional>

#include "daemons/raft/member/context.h"
#include "proto/bulkhead/ipc.pb.h"

namespace bulkhead::raft {

// The sync that makes a new identity durable. The log's own come after it.
inline constexpr uint64_t kIdentitySequence = 1;
// Old entries are read back this much at a time, for one reader at a time.
inline constexpr uint64_t kFetchBytesMax = 1 << 20;

// Keeps the WAL writer's copy in step with the log, across restarts of the writer.
class WalLink {
 public:
  // The attached writer has reported `state`. The identity must outlive the link.
  WalLink(const Context& context, const peerpb::Identity& identity, const ipcpb::LogState& state);

  void OnDetach();
  void OnMessage(const ipc::Message& message);
  void IdentityChanged() { identity_unwritten_ = true; }
  // A change that is not worth a sync. It is written with the next that is, or by SaveIdentity.
  void IdentityChangedSlightly() { identity_stale_ = true; }
  void SaveIdentity() { identity_unwritten_ |= identity_stale_; }

  // Passes on what has changed, and asks for what is wanted. While the ring is full, entries wait
  // in the log's tail.
  void Send();

  Wait wait() const;

 private:
  struct PendingSync {
    uint64_t sequence = 0;
    TimePoint since;
    Index last{};
  };

  void OnLogState(std::string_view payload);
  void OnSynced(uint64_t sequence);
  void OnFetched(const ipc::Entry& header, std::string_view payload);
  void OnFetchDone();
  void Write(ipc::Port& port);
  ipc::SaveHardState HardState() const;
  void WriteEntries(ipc::Port& port, Index first);
  void Fetch(ipc::Port& port);

  const Context& context_;
  Log& log_;
  const peerpb::Identity& identity_;
  bool ready_ = true;
  bool restarting_ = false;  // Until the new writer has synced what its predecessor left.
  bool identity_unwritten_ = false;
  bool identity_stale_ = false;
  Index written_commit_;
  uint64_t sequence_ = kIdentitySequence;
  std::deque<PendingSync> pending_;  // The last may be one that could not be sent yet.
  Duration last_wait_{};
  TimePoint last_wait_ended_;
  uint64_t fetches_ = 0;
  std::optional<EntryRun> fetching_;
  Term fetched_term_{};
  Index fetch_commit_{};  // When it was asked for. No entry up to here can have changed since.
};

}  // namespace bulkhead::raft
