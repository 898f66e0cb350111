#include "daemons/applier/query/read_scheduler.h"

#include "shared/api/errors.h"

namespace bulkhead::applier {
namespace {

constexpr size_t kReadersMax = 4096;
// Readers that are working towards their next output, and so may hold a part's worth of memory.
constexpr size_t kRunningMax = 16;
// A guess at the next read is worth only a thread that is free.
constexpr size_t kRunningAheadMax = 1;

}  // namespace

std::optional<Output> ReadScheduler::StepInline(ReadJob& job) {
  Budget budget = Budget::Inline();
  return job.Step(store_.Read(), budget);
}

void ReadScheduler::StartQuery(const Asker& asker, std::unique_ptr<ReadJob> job) {
  if (readers_.contains(asker)) return;  // It was sent twice.
  std::optional<Output> output = StepInline(*job);
  if (readers_.size() >= kReadersMax && !(output && output->last)) {
    output = Output::Error(errors::kTooManyRequests);
  }
  if (!output) front_ends_.Send(asker, {.kind = ipc::Result::kUnderWay});
  Continue(asker, std::move(job), std::move(output));
}

void ReadScheduler::StartResult(const Asker& asker, std::unique_ptr<ReadJob> job) {
  std::optional<Output> output = StepInline(*job);
  if (!(output && output->last)) front_ends_.Send(asker, {.kind = ipc::Result::kApplied});
  Continue(asker, std::move(job), std::move(output));
}

void ReadScheduler::Continue(const Asker& asker, std::unique_ptr<ReadJob> job,
                             std::optional<Output> output) {
  if (output) front_ends_.Send(asker, *output);
  if (output && output->last) return ReadAhead(*job, nullptr);
  Cancel(asker);
  // Nothing has been written since the first step, so this view is the one that it saw.
  const auto reader = std::make_shared<Reader>(Reader{.asker = asker,
                                                      .job = std::move(job),
                                                      .view = store_.Pin(),
                                                      .awaits_credit = output.has_value()});
  if (!output) reader->timer = meter::QueryTimer::Defer();
  readers_[asker] = reader;
  if (!reader->awaits_credit) ready_.push_back(reader);
}

void ReadScheduler::OnCredit(const Asker& asker) {
  const auto found = readers_.find(asker);
  if (found == readers_.end() || !std::exchange(found->second->awaits_credit, false)) return;
  ready_.push_back(found->second);
}

void ReadScheduler::Cancel(const Asker& asker) {
  const auto found = readers_.find(asker);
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

void ReadScheduler::Pump() {
  meter::open_reads.Set(readers_.size());
  for (size_t left = ready_.size(); left > 0 && running_ < kRunningMax; --left) {
    const std::shared_ptr<Reader> reader = ready_.front().lock();
    ready_.pop_front();
    if (reader == nullptr || reader->cancelled) continue;
    if (front_ends_.congested(reader->asker.session)) {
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
  front_ends_.Send(reader->asker, output);
  reader->awaits_credit = true;
  if (!output.last) return;
  readers_.erase(reader->asker);
  ReadAhead(*reader->job, reader->view);
}

void ReadScheduler::ReadAhead(ReadJob& finished, std::shared_ptr<const View> view) {
  if (running_ > kRunningAheadMax) return;
  const std::shared_ptr<ReadJob> job = finished.ReadAhead();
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
