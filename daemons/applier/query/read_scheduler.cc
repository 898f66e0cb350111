#include "daemons/applier/query/read_scheduler.h"

#include "shared/api/errors.h"

namespace bulkhead::applier {
namespace {

constexpr size_t kReadersMax = 4096;
// Readers that are working towards their next output, and so may hold a part's worth of memory.
constexpr size_t kRunningMax = 16;
// Prefetch only while no more steps than this are running, so that it takes an idle thread.
constexpr size_t kRunningForPrefetchMax = 1;

}  // namespace

std::optional<Output> ReadScheduler::StepInline(ReadJob& job) {
  Budget budget = Budget::Inline();
  return job.Step(store_.Read(), budget);
}

void ReadScheduler::StartQuery(const Requester& requester, std::unique_ptr<ReadJob> job) {
  if (readers_.contains(requester)) return;  // It was sent twice.
  std::optional<Output> output = StepInline(*job);
  if (readers_.size() >= kReadersMax && !(output && output->last)) {
    output = Output::Error(errors::kTooManyRequests);
  }
  if (!output) front_ends_.Send(requester, {.kind = ipc::Result::kUnderWay});
  Continue(requester, std::move(job), std::move(output));
}

void ReadScheduler::StartResult(const Requester& requester, std::unique_ptr<ReadJob> job) {
  std::optional<Output> output = StepInline(*job);
  if (!(output && output->last)) front_ends_.Send(requester, {.kind = ipc::Result::kApplied});
  Continue(requester, std::move(job), std::move(output));
}

void ReadScheduler::Continue(const Requester& requester, std::unique_ptr<ReadJob> job,
                             std::optional<Output> output) {
  if (output) front_ends_.Send(requester, *output);
  if (output && output->last) return StartPrefetch(*job, nullptr);
  Cancel(requester);
  // Nothing has been written since the first step, so this view is the one that it saw.
  const auto reader = std::make_shared<Reader>(Reader{.requester = requester,
                                                      .job = std::move(job),
                                                      .view = store_.Pin(),
                                                      .awaits_credit = output.has_value()});
  if (!output) reader->timer = meter::QueryTimer::Defer();
  readers_[requester] = reader;
  if (!reader->awaits_credit) ready_.push_back(reader);
}

void ReadScheduler::OnCredit(const Requester& requester) {
  const auto found = readers_.find(requester);
  if (found == readers_.end() || !std::exchange(found->second->awaits_credit, false)) return;
  ready_.push_back(found->second);
}

void ReadScheduler::Cancel(const Requester& requester) {
  const auto found = readers_.find(requester);
  if (found == readers_.end()) return;
  found->second->cancelled = true;
  readers_.erase(found);
}

void ReadScheduler::CancelSession(uint64_t session) {
  auto next = readers_.lower_bound({session, 0});
  while (next != readers_.end() && next->first.session == session) {
    next->second->cancelled = true;
    next = readers_.erase(next);
  }
}

void ReadScheduler::OnTurnEnd() {
  meter::open_reads.Set(readers_.size());
  for (size_t left = ready_.size(); left > 0 && running_ < kRunningMax; --left) {
    const std::shared_ptr<Reader> reader = ready_.front().lock();
    ready_.pop_front();
    if (reader == nullptr || reader->cancelled) continue;
    if (front_ends_.congested(reader->requester.session)) {
      ready_.push_back(reader);
    } else {
      ++running_;
      Run(reader);
    }
  }
}

void ReadScheduler::Run(const std::shared_ptr<Reader>& reader) {
  host_.Run(
      Lane::kScan,
      [reader] {
        Budget budget = Budget::Background();
        reader->output = reader->job->Step(*reader->view, budget);
      },
      [this, reader] { OnStepDone(reader); });
}

void ReadScheduler::OnStepDone(const std::shared_ptr<Reader>& reader) {
  if (!reader->output && !reader->cancelled) {
    Run(reader);
    return;
  }
  --running_;
  if (reader->cancelled) return;
  const Output output = *std::exchange(reader->output, std::nullopt);
  if (auto timer = std::exchange(reader->timer, {})) timer->End(output.kind != ipc::Result::kError);
  front_ends_.Send(reader->requester, output);
  reader->awaits_credit = true;
  if (!output.last) return;
  readers_.erase(reader->requester);
  StartPrefetch(*reader->job, reader->view);
}

void ReadScheduler::StartPrefetch(ReadJob& finished, std::shared_ptr<const View> view) {
  if (running_ > kRunningForPrefetchMax) return;
  const std::shared_ptr<ReadJob> job = finished.NewPrefetchJob();
  if (job == nullptr) return;
  ++running_;
  host_.Run(
      Lane::kScan,
      [job, view = view ? std::move(view) : store_.Pin()] {
        Budget budget = Budget::Background();
        job->Step(*view, budget);
      },
      [this] { --running_; });
}

}  // namespace bulkhead::applier
