#pragma once

#include <absl/status/status.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "shared/loop/event_loop.h"
#include "shared/net/account.h"

namespace bulkhead::frontend {

// Threads for bcrypt, which would hold up the loop. They start with the first job. Anyone may try
// to log in, so connections take turns, and the threads have a lower priority than the loop.
class PasswordWorkers {
 public:
  // The waiting jobs that connections share. A connection's jobs beyond its share are shed.
  static constexpr size_t kWaitingMax = 1024;

  // Destroying it cancels the job: `work` is skipped unless it has begun, and `done` never runs.
  using Ticket = std::shared_ptr<void>;
  using Work = std::function<std::string()>;
  using Done = std::function<void(const std::string&)>;

  explicit PasswordWorkers(EventLoop& loop) : loop_(loop) {}
  ~PasswordWorkers();

  // Runs `work` on another thread, and gives its result to `done` on the loop's.
  absl::Status Start(Ticket& ticket, const net::Account* connection, Work work, Done done);

 private:
  struct Job {
    Work work;
    std::weak_ptr<Done> done;                  // Locked only on the loop's thread.
    const net::Account* connection = nullptr;  // Only compared.
    uint64_t round = 0;                        // A connection has at most one job in each round.
  };

  void Run();

  EventLoop& loop_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job> waiting_;  // Ascending by round.
  uint64_t round_ = 0;       // The round of the job that began last.
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace bulkhead::frontend
