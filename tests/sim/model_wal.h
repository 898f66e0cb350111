#pragma once

#include <deque>
#include <functional>
#include <string>

#include "shared/ipc/messages.h"
#include "tests/sim/checker.h"
#include "tests/sim/simulator.h"

namespace bulkhead::sim {

struct LogFiles {
  Index last() const { return mark + entries.size(); }
  const StoredEntry& At(Index index) const { return entries[index - mark - 1]; }
  Term TermAt(Index index) const { return index == mark ? mark_term : At(index).term; }

  std::string identity;
  ipc::SaveHardState hard_state{};
  Index mark = 0;
  Term mark_term = 0;
  std::string mark_payload;
  std::deque<StoredEntry> entries;
};

// What outlives a WAL writer.
struct Disk {
  LogFiles synced;
  Duration sync_time = std::chrono::milliseconds(1);  // Each takes between half and all of this.
  bool hung = false;
};

// A WAL writer that keeps to its contract and no more: when it dies, a random prefix of what it had
// not synced survives.
class ModelWal : public Process {
 public:
  ModelWal(Simulator& simulator, Checker& checker, Disk& disk)
      : Process(simulator, ipc::Component::kWal),
        checker_(checker),
        disk_(disk),
        files_(disk.synced) {}

  void Crash() { Persist(simulator().Below(unsynced_.size() + 1)); }

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override;
  void OnDetach(const ipc::Peer& peer) override;
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override;

 private:
  using Change = std::function<void(LogFiles&)>;

  void Record(Change change);
  void Persist(size_t changes);
  void OnEntry(const ipc::Entry& header, std::string_view payload);
  void OnMark(const ipc::SaveMark& mark, std::string_view payload);
  void OnRead(const ipc::ReadLog& read);
  void StartSync();
  void FinishSync(size_t changes, uint64_t sequence, uint64_t attachment);
  void Report();

  Checker& checker_;
  Disk& disk_;
  LogFiles files_;
  std::deque<Change> unsynced_;
  ipc::Port* raft_ = nullptr;
  bool report_due_ = false;
  bool syncing_ = false;
  uint64_t sync_wanted_ = 0;
  uint64_t attachments_ = 0;
};

}  // namespace bulkhead::sim
