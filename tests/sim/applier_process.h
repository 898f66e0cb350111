#pragma once

#include <array>
#include <deque>
#include <memory>

#include "daemons/applier/applier.h"
#include "tests/sim/checker.h"
#include "tests/sim/memory_store.h"
#include "tests/sim/process.h"

namespace bulkhead::sim {

// What lasts for as long as a member's supervisor does.
struct MemberMemory {
  applier::ServedMark mark{};
  Index served = 0;  // The last entry applied, as the simulation saw it.
};

// What outlives an applier.
struct StoreFiles {
  rocksdb::Env env;
  Index flushed = 0;  // As appliers have reported.
  uint64_t snapshots_installed = 0;
  Duration work_time = std::chrono::milliseconds(2);  // At most, for each piece of background work.
  Duration entry_time{};  // For each entry, on the applier's own thread.
};

// The real applier on a store in memory. The checker sees each entry that it is given, and its
// store after each turn.
class ApplierProcess : public Process, private applier::Host {
 public:
  ApplierProcess(Simulator& simulator, Checker& checker, const Config& config, StoreFiles& files,
                 std::shared_ptr<MemberMemory> memory, std::function<void(Process&)> restart);

  Index applied() const { return files_.env.Summary().progress.applied_index; }
  // Sends Raft a proposal in the applier's name, as when a lease expires.
  void Propose(uint64_t operation, std::string entry);

 private:
  struct Exit {};  // Thrown when the applier ends itself, in order to set its store aside.
  struct Task {
    std::function<void()> work;
    std::function<void()> done;
  };

  void TakeTurn() override;
  ipc::Endpoint& endpoint() override { return *applier_; }
  void OnReceiving(const ipc::Message& message) override;
  void OnSending(const ipc::Message& message) override;
  void OnKilled() override;

  TimePoint Now() override { return simulator().now(); }
  void WakeAt(TimePoint when) override;
  void Run(applier::Lane lane, std::function<void()> work, std::function<void()> done) override;
  void OnFailure(const absl::Status& reason) override;

  void RunNextOf(std::deque<Task>& lane);

  Checker& checker_;
  StoreFiles& files_;
  const std::shared_ptr<MemberMemory> memory_;
  const std::function<void(Process&)> restart_;
  bool has_exited_ = false;
  std::unique_ptr<applier::Applier> applier_;
  std::array<std::deque<Task>, applier::kLaneCount> lanes_;
  Term term_ = 0;
};

}  // namespace bulkhead::sim
