#pragma once

#include <absl/status/status.h>

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "shared/loop/event_loop.h"

namespace bulkhead::frontend {

// Threads for bcrypt, which would hold up the loop. They start with the first job.
class PasswordWorkers {
 public:
  // Past this many waiting, a job is refused with "too many requests".
  static constexpr size_t kWaitingMax = 1024;

  // Lets go of a job when destroyed: its work is skipped if it has not begun, and `done` never
  // runs.
  using Ticket = std::shared_ptr<void>;
  using Work = std::function<std::string()>;
  using Done = std::function<void(const std::string&)>;

  explicit PasswordWorkers(EventLoop& loop) : loop_(loop) {}
  ~PasswordWorkers();

  // Runs `work` on another thread, and gives its result to `done` on the loop's.
  absl::Status Start(Ticket& ticket, Work work, Done done);

 private:
  struct Job {
    Work work;
    std::weak_ptr<Done> done;  // Locked only on the loop's thread.
  };

  void Run();

  EventLoop& loop_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job> waiting_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace bulkhead::frontend
