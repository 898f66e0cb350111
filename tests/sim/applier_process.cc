#include "tests/sim/applier_process.h"

#include <stdexcept>

#include "proto/bulkhead/note.pb.h"
#include "shared/api/parse.h"

namespace bulkhead::sim {

using ipc::Type;
using Stage = applier::MendState::Stage;

ApplierProcess::ApplierProcess(Simulator& simulator, Checker& checker, const Config& config,
                               StoreFiles& files, std::shared_ptr<MemberMemory> memory,
                               std::function<void(Process&)> restart)
    : Process(simulator, ipc::Component::kApply),
      checker_(checker),
      files_(files),
      memory_(std::move(memory)),
      restart_(std::move(restart)) {
  if (files_.env.mend.stage == Stage::kCondemned) {
    files_.flushed = 0;
    simulator.Count("store set aside");
  }
  files_.env.simulator = &simulator;
  applier_ = applier::Applier::Open(*this, config, self().session,
                                    {.database = {.env = &files_.env},
                                     .bucket_keys = 2,
                                     .slice_bytes = simulator.Pick<int64_t>({1, 8 << 10, 1 << 20}),
                                     .served = &memory_->mark})
                 .value();
  checker_.Expect(applied() >= files_.flushed, "a store keeps all that was flushed", applied());
}

void ApplierProcess::Propose(uint64_t operation, std::string entry) {
  Post([this, operation, entry = std::move(entry)] {
    ipc::Port* raft = PortTo(ipc::Component::kRaft);
    if (raft == nullptr) return;
    checker_.OnProposed(operation, term_);
    raft->Send(ipc::Propose{0, term_}, {entry});
  });
}

void ApplierProcess::TakeTurn() {
  if (has_exited_) return;
  try {
    Receive();
    applier_->OnTurnEnd();
  } catch (const Exit&) {
    has_exited_ = true;
    return restart_(*this);
  }
  memory_->served = std::max(memory_->served, applied());
  const StoreSummary summary = files_.env.Summary();
  summary.holds_half_an_entry ? simulator().Count("entry applied in slices")
                              : checker_.OnStore(summary);
  Publish();
}

void ApplierProcess::OnReceiving(const ipc::Message& message) {
  if (message.type == Type::kRole) term_ = message.As<ipc::Role>().term;
  if (message.type == Type::kInstallAbort) simulator().Count("snapshot abandoned");
  if (message.type == Type::kEntry) {
    checker_.OnApplied(message.As<ipc::Entry>(), message.payload, term_);
    if (files_.entry_time > Duration::zero()) StayBusyFor(files_.entry_time);
  }
}

void ApplierProcess::OnSending(const ipc::Message& message) {
  if (message.type == Type::kApplyProgress) {
    files_.flushed = message.As<ipc::ApplyProgress>().flushed_index;
  } else if (message.type == Type::kDiverged) {
    const bool is_mending = files_.env.is_damaged || files_.env.mend.stage == Stage::kRebuilding;
    checker_.Expect(message.As<ipc::Diverged>().diverged == 0 || is_mending,
                    "digests raise no false alarm", applied());
  } else if (message.type == Type::kResult || message.type == Type::kEvents) {
    checker_.Expect(!files_.env.is_damaged || message.As<ipc::Result>().kind == ipc::Result::kError,
                    "a damaged store serves nothing", applied());
  } else if (message.type == Type::kNote) {
    notepb::Note note;
    if (ParseMessage(message.payload, note) && note.digest_question().has_majority())
      simulator().Count("digests compared");
  } else if (message.type == Type::kInstallProgress) {
    simulator().Count("snapshot in chunks");
  } else if (message.type == Type::kStoreState) {
    const auto state = message.As<ipc::StoreState>();
    files_.flushed = state.applied_index;
    if (state.transfer == 0) return;
    ++files_.snapshots_installed;
    simulator().Count("snapshot installed");
  }
}

void ApplierProcess::OnKilled() {
  for (std::deque<Task>& lane : lanes_) lane.clear();
  applier_.reset();
}

// A slice takes time, so that faults and requests can come between slices.
void ApplierProcess::WakeAt(TimePoint when) {
  Process::WakeAt(when > Now() ? when : Now() + simulator().UpTo(std::chrono::milliseconds(1)));
}

void ApplierProcess::Run(applier::Lane lane, std::function<void()> work,
                         std::function<void()> done) {
  std::deque<Task>& tasks = lanes_[static_cast<size_t>(lane)];
  tasks.push_back({std::move(work), std::move(done)});
  if (tasks.size() == 1) RunNextOf(tasks);
}

// The work falls between two turns, and the process may die before it hears that it is done.
void ApplierProcess::RunNextOf(std::deque<Task>& lane) {
  simulator().After(simulator().UpTo(files_.work_time), [this, &lane] {
    if (!alive()) return;
    lane.front().work();
    Post(std::move(lane.front().done));
    lane.pop_front();
    if (!lane.empty()) RunNextOf(lane);
  });
}

void ApplierProcess::OnFailure(const absl::Status& reason) {
  if (files_.env.mend.stage == Stage::kCondemned) throw Exit();
  throw std::runtime_error("an applier failed: " + reason.ToString());
}

}  // namespace bulkhead::sim
