#include "tests/sim/wal_process.h"

#include "proto/bulkhead/ipc.pb.h"
#include "shared/base/check.h"
#include "tests/sim/machine.h"

namespace bulkhead::sim {
namespace {

using namespace std::chrono_literals;
using ipc::Type;

std::optional<LogOutline::Step> StepOf(const ipc::Message& message) {
  const auto entry = message.As<ipc::Entry>();
  const auto state = message.As<ipc::SaveHardState>();
  const auto mark = message.As<ipc::SaveMark>();
  switch (message.type) {
    case Type::kSaveIdentity:
      return {{.type = message.type, .identity = std::string(message.payload)}};
    case Type::kSaveHardState:
      return {{message.type, state.commit, state.term, state.vote}};
    case Type::kEntry:
      return {{message.type, entry.index, entry.term}};
    case Type::kSaveMark:
      return {{message.type, mark.index, mark.term, mark.reset}};
    case Type::kSync:
      return {{message.type, message.As<ipc::Sync>().sequence}};
    default:
      return std::nullopt;
  }
}

bool Describes(const ipcpb::LogState& state, const LogOutline& log) {
  const ipc::SaveHardState& hard = log.hard_state;
  if (state.identity() != log.identity || state.term() != hard.term || state.vote() != hard.vote ||
      state.commit() != hard.commit || state.mark_index() != log.mark ||
      state.last_index() != log.last()) {
    return false;
  }
  Term term = state.mark_term();
  auto start = state.term_starts().begin();
  for (Index index = log.mark; index <= log.last(); ++index) {
    if (start != state.term_starts().end() && start->index() == index) term = (start++)->term();
    if (log.TermAt(index) != term) return false;
  }
  return true;
}

}  // namespace

void LogOutline::Take(const Step& step) {
  if (step.type == Type::kSaveIdentity) {
    has_identity = true;
    identity = step.identity;
  } else if (step.type == Type::kSaveHardState) {
    hard_state = {step.term, step.extra, step.index};
  } else if (step.type == Type::kEntry) {
    terms.resize(step.index - mark);
    terms.push_back(step.term);
  } else if (step.type == Type::kSaveMark && step.extra != 0) {
    mark = step.index;
    terms = {step.term};
  } else if (step.type == Type::kSaveMark) {
    for (; mark < step.index; ++mark) terms.pop_front();
  }
}

Disk Disk::Copy() const {
  Disk copy{.segment_bytes_max = segment_bytes_max, .synced = synced, .unsynced = unsynced};
  for (const auto& [name, bytes] : files->Files()) copy.files->Overwrite(name, bytes);
  return copy;
}

WalProcess::WalProcess(Simulator& simulator, Checker& checker, Machine& machine)
    : Process(simulator, ipc::Component::kWal),
      checker_(checker),
      machine_(machine),
      disk_(machine.disk) {}

bool WalProcess::Open() {
  // Small segments, so that short runs fill, recycle and remove them.
  if (disk_.segment_bytes_max == 0) {
    disk_.segment_bytes_max = simulator().Pick<uint64_t>({4 << 10, 16 << 10});
  }
  auto log = wal::Log::Open(*disk_.files, *this,
                            {.seed = simulator().Random(),
                             .segment_bytes_min = 1 << 10,
                             .segment_bytes_max = disk_.segment_bytes_max});
  if (!log.ok()) {
    simulator().Count("crash during recovery");
    Exit(log.status());
    return false;
  }
  log_ = *std::move(log);
  writer_.emplace(*log_, self().session, [this](const absl::Status& reason) { Exit(reason); });
  return true;
}

void WalProcess::Exit(const absl::Status& reason) {
  checker_.Expect(absl::IsUnavailable(reason), std::string(reason.message()).c_str());
  simulator().Count("disk error");
  blocked_ = true;
  must_sync_ = false;  // The real process is gone by now, so it writes nothing more.
  machine_.RestartSoon(*this);
}

// The real writer blocks in its sync, so here the second half of such a turn comes later.
void WalProcess::TakeTurn() {
  if (blocked_) missed_turn_ = true;
  if (blocked_ || (log_ == nullptr && !Open())) return;
  Receive();
  if (blocked_) return;
  if (!must_sync_) return EndTurn();
  blocked_ = true;
  simulator().After(disk_.sync_time / 2 + simulator().UpTo(disk_.sync_time / 2),
                    [this] { EndTurn(); });
}

void WalProcess::EndTurn() {
  if (!alive()) return;
  if (must_sync_ && disk_.hung) return simulator().After(100ms, [this] { EndTurn(); });
  blocked_ = false;
  writer_->OnTurnEnd();
  if (blocked_) return;
  const auto release = [this] {
    blocked_ = false;
    if (alive()) Publish();
    if (std::exchange(missed_turn_, false)) Wake();
  };
  if (!std::exchange(must_sync_, false) || !simulator().Chance(disk_.lateness)) return release();
  simulator().Count("late acknowledgement");
  blocked_ = true;
  simulator().After(simulator().UpTo(simulator().UpTo(3 * machine_.config.election_timeout)),
                    release);
}

void WalProcess::Run(Job job, Done done) {
  After(simulator().UpTo(20ms), [job = std::move(job), done = std::move(done)] { done(job()); });
}

void WalProcess::OnKilled() {
  if (must_sync_ && !disk_.files->has_failed()) {
    // The writer dies partway through its write or its sync, and sends no acknowledgement.
    disk_.files->FailAfter(simulator().Below(3), test::ForgetfulDisk::Fault::kCrash);
    if (!log_->Commit().ok()) simulator().Count("crash during a write");
  }
  writer_.reset();
  log_.reset();
  disk_.files->Heal();
  disk_.files->EvictCache();
}

void WalProcess::OnReceiving(const ipc::Message& message) {
  if (message.type == Type::kReadLog) simulator().Count("log read back");
  const std::optional<LogOutline::Step> step = StepOf(message);
  if (!step || blocked_) return;
  CheckStep(*step, message.payload);
  if (!checker_.violation().empty()) return;
  must_sync_ |= step->type == Type::kSync;
  written_.Take(*step);
  disk_.unsynced.push_back(*step);
}

void WalProcess::CheckStep(const LogOutline::Step& step, std::string_view payload) {
  const ipc::SaveHardState& old = written_.hard_state;
  if (step.type == Type::kSaveHardState) {
    checker_.Expect(step.term > old.term ||
                        (step.term == old.term && (old.vote == 0 || old.vote == step.extra)),
                    "a term never falls and a vote never changes", step.term);
  } else if (step.type == Type::kSaveMark) {
    if (step.extra != 0) simulator().Count("log reset");
    checker_.Expect(step.index >= written_.mark &&
                        (step.extra != 0 || (step.index <= written_.last() &&
                                             written_.TermAt(step.index) == step.term)),
                    "a mark moves forward, within the log", step.index);
  } else if (step.type == Type::kEntry) {
    if (step.index <= written_.mark || step.index > written_.last() + 1) {
      return checker_.Expect(false, "an entry follows on from the log", step.index);
    }
    if (step.index <= written_.last() && written_.TermAt(step.index) != step.term) {
      simulator().Count("entry overwritten");
    }
    checker_.Expect(step.term <= old.term, "a term is saved before its entries", step.term);
    checker_.OnWritten(step.index, step.term, payload, written_.TermAt(step.index - 1));
  }
}

void WalProcess::OnSending(const ipc::Message& message) {
  if (message.type == Type::kLogState) CheckRecovered(message.payload);
  if (message.type != Type::kSynced) return;
  while (!disk_.unsynced.empty()) {
    const LogOutline::Step step = disk_.unsynced.front();
    disk_.unsynced.pop_front();
    disk_.synced.Take(step);
    if (step.type == Type::kSync && step.index == message.As<ipc::Synced>().sequence) return;
  }
  checker_.Expect(false, "the writer answers only a Sync that it was sent");
}

void WalProcess::CheckRecovered(std::string_view log_state) {
  ipcpb::LogState state;
  CHECK(state.ParseFromArray(log_state.data(), static_cast<int>(log_state.size())));
  for (; !Describes(state, disk_.synced); disk_.unsynced.pop_front()) {
    if (disk_.unsynced.empty()) {
      return checker_.Expect(false, "a log keeps all that was acknowledged", disk_.synced.last());
    }
    disk_.synced.Take(disk_.unsynced.front());
  }
  if (disk_.unsynced.size() > 1) simulator().Count("unsynced records lost");
  disk_.unsynced.clear();
  written_ = disk_.synced;
  must_sync_ = true;
}

}  // namespace bulkhead::sim
