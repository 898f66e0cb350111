#include "daemons/frontend/services/password_workers.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "daemons/frontend/backend/admission.h"
#include "shared/priority/background.h"
#include "shared/priority/kernel.h"

namespace bulkhead::frontend {
namespace {

constexpr int kNiceIncrement = 5;
constexpr std::chrono::nanoseconds kTimeSlice = std::chrono::milliseconds(20);

size_t ThreadCount() { return std::clamp<size_t>(priority::GetCpus(0).size(), 1, 4); }

}  // namespace

PasswordWorkers::~PasswordWorkers() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

absl::Status PasswordWorkers::Start(Ticket& ticket, const net::Account* connection, Work work,
                                    Done done) {
  if (threads_.empty()) {
    for (size_t left = ThreadCount(); left > 0; --left) threads_.emplace_back([this] { Run(); });
  }
  const std::scoped_lock lock(mutex_);
  std::erase_if(waiting_, [](const Job& job) { return job.done.expired(); });
  size_t mine = 0;
  uint64_t round = round_ + 1;
  for (const Job& job : waiting_) {
    if (job.connection != connection) continue;
    ++mine;
    round = job.round + 1;
  }
  if (!net::WithinShare(mine, waiting_.size(), kWaitingMax)) return Shed();
  const auto held = std::make_shared<Done>(std::move(done));
  waiting_.insert(std::ranges::upper_bound(waiting_, round, {}, &Job::round),
                  {std::move(work), held, connection, round});
  ticket = held;
  wake_.notify_one();
  return absl::OkStatus();
}

void PasswordWorkers::Run() {
  pthread_setname_np(pthread_self(), "bcrypt");
  for (;;) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    const Job job = std::move(waiting_.front());
    waiting_.pop_front();
    round_ = job.round;
    lock.unlock();
    if (job.done.expired()) continue;
    // Anyone may try to log in, and there may be a worker on every core. This is repeated for each
    // job, because a change of the process's priority resets all its threads.
    priority::RunInBackground(kNiceIncrement, kTimeSlice);
    loop_.Post([result = job.work(), done = job.done] {
      if (const std::shared_ptr<Done> wanted = done.lock()) (*wanted)(result);
    });
  }
}

}  // namespace bulkhead::frontend
