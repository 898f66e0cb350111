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
// to log in, so connections take turns.
class PasswordWorkers {
 public:
  // Connections share this many waiting jobs. Past its share, one's job is shed.
  static constexpr size_t kWaitingMax = 1024;

  // Lets go of a job when destroyed: its work is skipped if it has not begun, and `done` never
  // runs.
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
    uint64_t round = 0;                        // A connection has one job in each.
  };

  void Run();

  EventLoop& loop_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job> waiting_;  // Ascending by round.
  uint64_t round_ = 0;       // Of the job that began last.
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace bulkhead::frontend
