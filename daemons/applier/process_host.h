#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "daemons/applier/store/host.h"
#include "shared/loop/event_loop.h"

namespace bulkhead::applier {

// The host of a real process: its clock, its loop, and threads for each lane, made on first use.
class ProcessHost : public Host {
 public:
  // `fail` must not return.
  ProcessHost(EventLoop& loop, std::function<void(const absl::Status&)> fail);
  ~ProcessHost() override { Join(); }

  TimePoint Now() override { return Clock::now(); }
  void WakeAt(TimePoint when) override;
  void Run(Lane lane, std::function<void()> work, std::function<void()> done) override;

  // Waits for the work that has begun, and drops all else. The loop must not run again.
  void Join();

 private:
  struct Task {
    std::function<void()> work;
    std::function<void()> done;
  };

  struct Queue {
    std::deque<Task> tasks;
    std::condition_variable wanted;
    std::vector<std::thread> threads;
  };

  void OnFailure(const absl::Status& reason) override { fail_(reason); }
  void Work(Lane lane);
  void RunFinished();

  EventLoop& loop_;
  std::function<void(const absl::Status&)> fail_;
  Timer timer_;
  TimePoint timer_at_;

  std::mutex mutex_;
  std::array<Queue, kLaneCount> queues_;
  std::vector<std::function<void()>> finished_;
  bool stopping_ = false;
};

}  // namespace bulkhead::applier
