#include "daemons/applier/query/read_scheduler.h"

#include <algorithm>

#include "shared/api/errors.h"

namespace bulkhead::applier {
namespace {

constexpr size_t kReadersMax = 4096;
// As many as the lane has threads.
constexpr size_t kStepsPerLaneMax = 2;
// Eight whole inline steps.
constexpr int64_t kInlinePerTurnMax = 1536 << 10;
// Four background steps, which cover an ordinary page of a list and its count.
constexpr int64_t kShortServiceMax = 8 << 20;
// Freeing more than this, as after a large sort, is too slow for the applier's thread.
constexpr size_t kFreedInlineBytesMax = 4 << 20;

}  // namespace

void ReadScheduler::StartQuery(const Requester& requester, std::unique_ptr<ReadJob> job) {
  StartRefusable({.requester = requester, .job = std::move(job)});
}

void ReadScheduler::StartLeaderCall(const RaftLink& raft, const ipc::RoutedQuery& from,
                                    std::unique_ptr<ReadJob> job) {
  StartRefusable({.requester = {from.session, from.request},
                  .job = std::move(job),
                  .raft = &raft,
                  .caller = from.caller});
}

void ReadScheduler::StartRefusable(Reader reader) {
  if (readers_.contains(reader.requester)) return;  // It was sent twice.
  std::optional<Output> output = StepInline(reader);
  if (readers_.size() >= kReadersMax && !(output && output->last)) {
    return Send(reader, Output::Error(errors::kTooManyRequests));
  }
  if (!output && reader.raft == nullptr) Send(reader, {.kind = ipc::Result::kUnderWay});
  Continue(std::move(reader), std::move(output));
}

void ReadScheduler::StartResult(const Requester& requester, std::unique_ptr<ReadJob> job) {
  Reader reader{.requester = requester, .job = std::move(job)};
  std::optional<Output> output = StepInline(reader);
  if (!(output && output->last)) Send(reader, {.kind = ipc::Result::kApplied});
  Continue(std::move(reader), std::move(output));
}

std::optional<Output> ReadScheduler::StepInline(Reader& reader) {
  if (spent_inline_ >= kInlinePerTurnMax) return std::nullopt;
  Budget budget = Budget::Inline();
  std::optional<Output> output = reader.job->Step(store_.Read(), budget);
  spent_inline_ += budget.spent();
  if (!(output && output->last)) Account(reader, budget, output);
  return output;
}

void ReadScheduler::Account(Reader& reader, const Budget& budget,
                            const std::optional<Output>& output) {
  if (!(output && output->last)) reader.job->AfterStep();
  reader.service += budget.spent();
  // No job holds more than it has read.
  reader.held_bytes = std::min(reader.job->HeldBytes(), static_cast<size_t>(reader.service));
}

void ReadScheduler::Continue(Reader started, std::optional<Output> output) {
  const bool has_output = output.has_value();
  const bool is_last = has_output && output->last;
  if (has_output) Send(started, *std::move(output));
  if (is_last) return StartPrefetch(*started.job, nullptr);
  Cancel(started.requester);
  const auto reader = std::make_shared<Reader>(std::move(started));
  // Nothing has been written since the first step, so this view is the one that it saw.
  reader->view = store_.Pin();
  reader->arrival = ++arrivals_;
  readers_[reader->requester] = reader;
  if (has_output) {
    reader->state = Reader::State::kAwaitingCredit;
  } else {
    reader->timer = meter::QueryTimer::Defer();
    AddWorking(*reader);
  }
}

void ReadScheduler::Send(const Reader& reader, Output output) {
  if (reader.raft == nullptr) return front_ends_.Send(reader.requester, std::move(output));
  reader.raft->Send(ipc::RoutedResult{reader.requester.session, reader.requester.request,
                                      reader.caller, output.code},
                    {output.bytes});
}

bool ReadScheduler::IsCongested(const Reader& reader) const {
  if (reader.raft == nullptr) return front_ends_.congested(reader.requester.session);
  return reader.raft->port != nullptr && !reader.raft->port->HasRoom();
}

void ReadScheduler::OnCredit(const Requester& requester) {
  const auto found = readers_.find(requester);
  if (found == readers_.end() || found->second->state != Reader::State::kAwaitingCredit) return;
  AddWorking(*found->second);
}

void ReadScheduler::AddWorking(Reader& reader) {
  reader.state = Reader::State::kReady;
  working_.insert(std::ranges::upper_bound(working_, reader.arrival, {}, &Reader::arrival),
                  &reader);
}

void ReadScheduler::Cancel(const Requester& requester) {
  const auto found = readers_.find(requester);
  if (found == readers_.end()) return;
  const std::shared_ptr<Reader> reader = std::move(found->second);
  readers_.erase(found);
  std::erase(working_, reader.get());
  reader->cancelled = true;
  if (reader->state != Reader::State::kRunning) Retire(*reader);
}

void ReadScheduler::CancelSession(uint64_t session) {
  auto next = readers_.lower_bound({session, 0});
  while (next != readers_.end() && next->first.session == session) {
    Cancel(Requester((next++)->first));
  }
}

void ReadScheduler::Retire(Reader& reader) {
  if (reader.held_bytes <= kFreedInlineBytesMax) return;
  host_.Run(
      Lane::kScan, [job = std::shared_ptr(std::move(reader.job))]() mutable { job.reset(); },
      [] {});
}

void ReadScheduler::OnTurnEnd() {
  meter::open_reads.Set(readers_.size());
  spent_inline_ = 0;
  StartSteps();
}

void ReadScheduler::StartSteps() {
  for (LaneState* lane : {&short_reads_, &long_reads_}) {
    while (lane->running < kStepsPerLaneMax) {
      const Reader* reader = Choose(*lane);
      if (reader == nullptr) break;
      Run(readers_.at(reader->requester), *lane);
    }
  }
}

// Every other step goes to the reader with the least service, which is likely to be the cheapest.
// That alone would put a newcomer behind a whole burst of scans that have yet to show their cost,
// so one step in four goes to the newest reader. It would also let newcomers starve a long scan, so
// one in four goes to the oldest.
ReadScheduler::Reader* ReadScheduler::Choose(const LaneState& lane) const {
  // The first reader that can make progress may use any amount of memory, so that one always
  // finishes. Its memory does not count against the others.
  const auto first = std::ranges::find_if(
      working_, [this](const Reader* reader) { return !IsCongested(*reader); });
  if (first == working_.end()) return nullptr;
  size_t total_bytes = 0;
  for (const Reader* reader : working_) total_bytes += reader == *first ? 0 : reader->held_bytes;

  Reader* oldest = nullptr;
  Reader* newest = nullptr;
  Reader* cheapest = nullptr;
  for (Reader* reader : working_) {
    const Lane its_lane = reader->service < kShortServiceMax ? Lane::kRead : Lane::kScan;
    if (reader->state != Reader::State::kReady || its_lane != lane.lane) continue;
    if (reader != *first && (!MayGrow(*reader, total_bytes) || IsCongested(*reader))) continue;
    if (oldest == nullptr) oldest = reader;
    if (cheapest == nullptr || reader->service < cheapest->service) cheapest = reader;
    newest = reader;
  }
  if (lane.steps % 2 == 0) return cheapest;
  return lane.steps % 4 == 1 ? newest : oldest;
}

// A reader may take more memory as long as it holds less than remains free, so large readers wait
// while small ones still find room. If a crowd has taken it all, the newest short read has a
// reserve.
bool ReadScheduler::MayGrow(const Reader& reader, size_t total_bytes) const {
  const bool has_reserve = &reader == working_.back() && reader.service < kShortServiceMax;
  return total_bytes + reader.held_bytes < (has_reserve ? 2 : 1) * kHeldBytesMax;
}

void ReadScheduler::Run(const std::shared_ptr<Reader>& reader, LaneState& lane) {
  struct Step {
    Budget budget = Budget::Background();
    std::optional<Output> output;
  };
  const auto step = std::make_shared<Step>();
  reader->state = Reader::State::kRunning;
  ++lane.running;
  ++lane.steps;
  host_.Run(
      lane.lane, [reader, step] { step->output = reader->job->Step(*reader->view, step->budget); },
      [this, reader, step, &lane] {
        --lane.running;
        OnStepDone(*reader, step->budget, std::move(step->output));
        StartSteps();
      });
}

void ReadScheduler::OnStepDone(Reader& reader, const Budget& budget, std::optional<Output> output) {
  reader.state = Reader::State::kReady;
  Account(reader, budget, output);
  if (reader.cancelled) return Retire(reader);
  if (!output) return;
  if (auto timer = std::exchange(reader.timer, {})) timer->End(output->kind != ipc::Result::kError);
  const bool is_last = output->last;
  Send(reader, *std::move(output));
  reader.state = Reader::State::kAwaitingCredit;
  std::erase(working_, &reader);
  if (!is_last) return;
  readers_.erase(reader.requester);
  StartPrefetch(*reader.job, reader.view);
  Retire(reader);
}

// It runs at normal priority, because the request for the page may have to wait for it. It takes
// only an idle thread.
void ReadScheduler::StartPrefetch(ReadJob& finished, std::shared_ptr<const View> view) {
  if (short_reads_.running + long_reads_.running >= kStepsPerLaneMax) return;
  const std::shared_ptr<ReadJob> job = finished.NewPrefetchJob();
  if (job == nullptr) return;
  ++short_reads_.running;
  host_.Run(
      Lane::kRead,
      [job, view = view ? std::move(view) : store_.Pin()] {
        Budget budget = Budget::Background();
        job->Step(*view, budget);
      },
      [this] { --short_reads_.running; });
}

}  // namespace bulkhead::applier
