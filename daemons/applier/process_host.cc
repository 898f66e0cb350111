#include "daemons/applier/process_host.h"

#include <pthread.h>

#include <utility>

#include "shared/priority/threads.h"

namespace bulkhead::applier {
namespace {

struct LaneTraits {
  const char* thread_name;
  size_t threads;
};

// A thread's name decides its priority: see shared/priority/threads.cc.
constexpr std::array<LaneTraits, kLaneCount> kLanes = {{{"apply-flush", 1},
                                                        {"apply-snapshot", 1},
                                                        {"apply-read", 2},
                                                        {"apply-scan", 2},
                                                        {"apply-reclaim", 1}}};

}  // namespace

// The timer only has to cause a turn, at whose end the applier looks at the time.
ProcessHost::ProcessHost(EventLoop& loop, std::function<void(const absl::Status&)> fail)
    : loop_(loop), fail_(std::move(fail)), timer_(loop, [] {}) {}

void ProcessHost::WakeAt(TimePoint when) {
  if (when == TimePoint::max()) {
    timer_.Cancel();
  } else if (!timer_.running() || when != timer_at_) {
    timer_at_ = when;
    timer_.StartAt(when);
  }
}

void ProcessHost::Run(Lane lane, std::function<void()> work, std::function<void()> done) {
  const auto index = static_cast<size_t>(lane);
  Queue& queue = queues_[index];
  {
    const std::lock_guard lock(mutex_);
    queue.tasks.push_back({std::move(work), std::move(done)});
  }
  if (queue.threads.size() < kLanes[index].threads) {
    queue.threads.emplace_back([this, lane] { Work(lane); });
  }
  queue.wanted.notify_one();
}

void ProcessHost::Work(Lane lane) {
  const auto index = static_cast<size_t>(lane);
  pthread_setname_np(pthread_self(), kLanes[index].thread_name);
  priority::LowerThisThread();
  Queue& queue = queues_[index];
  while (true) {
    std::unique_lock lock(mutex_);
    queue.wanted.wait(lock, [&] { return stopping_ || !queue.tasks.empty(); });
    if (stopping_) return;
    Task task = std::move(queue.tasks.front());
    queue.tasks.pop_front();
    lock.unlock();
    std::exchange(task.work, nullptr)();
    lock.lock();
    finished_.push_back(std::move(task.done));
    const bool first = finished_.size() == 1;
    lock.unlock();
    if (first) loop_.Post([this] { RunFinished(); });
  }
}

void ProcessHost::RunFinished() {
  std::vector<std::function<void()>> finished;
  {
    const std::lock_guard lock(mutex_);
    finished.swap(finished_);
  }
  for (const auto& done : finished) done();
}

void ProcessHost::Join() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  for (Queue& queue : queues_) {
    queue.wanted.notify_all();
    for (std::thread& thread : queue.threads) thread.join();
    queue.threads.clear();
    queue.tasks.clear();
  }
  finished_.clear();
}

}  // namespace bulkhead::applier
