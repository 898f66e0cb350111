#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>

#include "shared/base/time.h"
#include "shared/ipc/port.h"

namespace bulkhead::sim {

// A clock, a queue of events and the only source of randomness.
class Simulator {
 public:
  explicit Simulator(uint64_t seed) : random_(seed) {}

  TimePoint now() const { return now_; }
  // Events due at the same time run in the order in which they were added.
  void At(TimePoint when, std::function<void()> event);
  // Returns false, with the clock at `limit`, if the next event is later than that.
  bool RunNext(TimePoint limit);

  uint64_t Random() { return random_(); }
  uint64_t Below(uint64_t limit) { return random_() % limit; }
  bool Chance(double probability) {
    return static_cast<double>(Below(1'000'000)) < probability * 1e6;
  }
  Duration UpTo(Duration limit);

 private:
  TimePoint now_ = TimePoint() + std::chrono::hours(1);
  std::multimap<TimePoint, std::function<void()>> events_;
  std::mt19937_64 random_;
};

// One run of a daemon. What was to happen to it is dropped when it dies, and waits while it is
// paused.
class Process : public std::enable_shared_from_this<Process> {
 public:
  Process(Simulator& simulator, ipc::Component component)
      : simulator_(simulator), self_{component, simulator.Random() | 1} {}
  virtual ~Process() = default;

  const ipc::Peer& self() const { return self_; }
  void At(TimePoint when, std::function<void()> work);
  void After(Duration delay, std::function<void()> work) {
    At(simulator_.now() + delay, std::move(work));
  }
  void Pause(bool paused);
  bool paused() const { return paused_; }

  virtual void OnAttach(const ipc::Peer& peer, ipc::Port& port) = 0;
  virtual void OnDetach(const ipc::Peer& peer) = 0;
  virtual void OnMessage(const ipc::Peer& peer, const ipc::Message& message) = 0;

 protected:
  Simulator& simulator() const { return simulator_; }

 private:
  void RunWaiting();

  Simulator& simulator_;
  const ipc::Peer self_;
  bool paused_ = false;
  std::deque<std::function<void()>> waiting_;
};

// The rings between two processes. Destroying it loses what is in flight and detaches both.
class Rings {
 public:
  Rings(Simulator& simulator, const std::shared_ptr<Process>& a, const std::shared_ptr<Process>& b);
  ~Rings();

 private:
  class End;
  std::shared_ptr<End> from_a_;
  std::shared_ptr<End> from_b_;
};

}  // namespace bulkhead::sim
