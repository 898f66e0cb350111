#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "daemons/wal/writer.h"
#include "tests/sim/checker.h"
#include "tests/sim/process.h"
#include "tests/support/forgetful_disk/forgetful_disk.h"

namespace bulkhead::sim {

class Machine;

// A log without its payloads.
struct LogOutline {
  // One message from Raft to the writer.
  struct Step {
    ipc::Type type{};
    uint64_t index = 0;  // Or a hard state's commit index, or a Sync's sequence.
    Term term = 0;
    uint64_t extra = 0;  // A vote, or whether a mark resets.
    std::string identity{};
  };

  Index last() const { return mark + terms.size() - 1; }
  Term TermAt(Index index) const { return terms[index - mark]; }
  void Take(const Step& step);

  bool has_identity = false;
  std::string identity;
  ipc::SaveHardState hard_state{};
  Index mark = 0;
  std::deque<Term> terms = {0};  // From the mark on.
};

// What outlives a WAL writer.
struct Disk {
  Disk Copy() const;

  std::unique_ptr<test::ForgetfulDisk> files = std::make_unique<test::ForgetfulDisk>(0);
  Duration sync_time = std::chrono::milliseconds(1);  // Each takes between half and all of this.
  double lateness = 0;  // The chance that an acknowledgement is held up for long after its sync.
  bool hung = false;
  uint64_t segment_bytes_max = 0;  // The first writer chooses it, since recovery relies on it.

  // What writers have acknowledged, and what they have been sent since.
  LogOutline synced;
  std::deque<LogOutline::Step> unsynced;
};

// The real WAL writer on a forgetful disk. It checks what Raft asks of the writer, and that a log
// comes back as all that was acknowledged and some prefix of the rest.
class WalProcess : public Process, private wal::Background {
 public:
  WalProcess(Simulator& simulator, Checker& checker, Machine& machine);

 private:
  void TakeTurn() override;
  ipc::Endpoint& endpoint() override { return *writer_; }
  void OnReceiving(const ipc::Message& message) override;
  void OnSending(const ipc::Message& message) override;
  void OnKilled() override;
  void Run(Job job, Done done) override;

  bool Open();
  void EndTurn();
  void Exit(const absl::Status& reason);
  void CheckStep(const LogOutline::Step& step, std::string_view payload);
  void CheckRecovered(std::string_view log_state);

  Checker& checker_;
  Machine& machine_;
  Disk& disk_;
  std::unique_ptr<wal::Log> log_;
  std::optional<wal::Writer> writer_;
  LogOutline written_;
  bool must_sync_ = false;
  bool blocked_ = false;
  bool missed_turn_ = false;
};

}  // namespace bulkhead::sim
