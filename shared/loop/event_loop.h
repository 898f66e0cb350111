#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "shared/base/fd.h"
#include "shared/base/time.h"

namespace bulkhead {

class Timer;

// One thread's loop. A turn waits, serves the ready descriptors, drains the pollers, fires the due
// timers, and then runs the deferred work and the turn-end hooks. Output is meant to gather during
// a turn and leave at its end, so that load makes batches without any batching timer.
//
// Only Post may be called from another thread.
class EventLoop {
 public:
  class FdHandler {
   public:
    virtual ~FdHandler() = default;
    virtual void OnReady(uint32_t epoll_events) = 0;
  };

  // A source of work in shared memory, which costs no system call to check.
  class Poller {
   public:
    virtual ~Poller() = default;
    virtual void Poll() = 0;
    // The very last thing in a turn.
    virtual void Flush() = 0;
    // Asks to be woken for new work. Returns false if there is some already.
    virtual bool PrepareToSleep() = 0;
    // Withdraws that request.
    virtual void Awake() = 0;
  };

  EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;

  // Runs turns until Stop. The turn that calls Stop is completed.
  void Run();
  void Stop() { stopping_ = true; }

  // The time at which this turn began.
  TimePoint now() const { return now_; }

  // Starts to watch `fd`, or changes the events. The handler must live until Unwatch, after which
  // it is not called again, even in the same turn.
  void Watch(int fd, uint32_t epoll_events, FdHandler* handler);
  void Unwatch(int fd);

  void AddPoller(Poller* poller);
  void RemovePoller(Poller* poller);

  // Runs `work` once, late in this turn. Work deferred meanwhile runs in the same turn.
  void Defer(std::function<void()> work) { deferred_.push_back(std::move(work)); }
  // Runs `hook` near the end of every turn, for as long as the loop runs. Add hooks before Run.
  void AtTurnEnd(std::function<void()> hook) { turn_end_hooks_.push_back(std::move(hook)); }
  // Makes the next turn begin without sleeping.
  void StayAwake() { stay_awake_ = true; }
  // Runs `work` on the loop's thread. Callers bound how much they have outstanding.
  void Post(std::function<void()> work);

 private:
  friend class Timer;

  void Turn();
  int SleepMillis();
  void FireTimers();
  void RunDeferred();
  void TakePosted();

  Fd epoll_;
  Fd posted_bell_;
  TimePoint now_ = Clock::now();
  bool stopping_ = false;
  bool stay_awake_ = true;
  std::vector<FdHandler*> handlers_;  // By descriptor.
  std::vector<int> unwatched_;        // In this turn.
  std::vector<Poller*> pollers_;      // Null where one was removed in this turn.
  std::multimap<TimePoint, Timer*> timers_;
  std::vector<std::function<void()>> deferred_;
  std::vector<std::function<void()>> running_;
  std::vector<std::function<void()>> turn_end_hooks_;
  std::mutex posted_mutex_;
  std::vector<std::function<void()>> posted_;
};

// Calls back once for each start: never early, and within a millisecond unless a turn runs long.
// Destroying the timer cancels it. The callback may destroy it, or start it again.
class Timer {
 public:
  Timer(EventLoop& loop, std::function<void()> callback)
      : loop_(loop), callback_(std::move(callback)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { Cancel(); }

  // Each replaces an earlier start.
  void StartAt(TimePoint when);
  void StartAfter(Duration delay) { StartAt(loop_.now() + delay); }
  void Cancel();
  bool running() const { return running_; }

 private:
  friend class EventLoop;

  EventLoop& loop_;
  std::function<void()> callback_;
  std::multimap<TimePoint, Timer*>::iterator position_;
  bool running_ = false;
};

// Calls back while a descriptor, which it does not own, is readable.
class ReadWatch : private EventLoop::FdHandler {
 public:
  ReadWatch(EventLoop& loop, int fd, std::function<void()> callback);
  ReadWatch(const ReadWatch&) = delete;
  ReadWatch& operator=(const ReadWatch&) = delete;
  ~ReadWatch() override { loop_.Unwatch(fd_); }

 private:
  void OnReady(uint32_t /*epoll_events*/) override { callback_(); }

  EventLoop& loop_;
  int fd_;
  std::function<void()> callback_;
};

}  // namespace bulkhead
