#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "shared/ipc/messages.h"
#include "tests/sim/simulator.h"

namespace bulkhead::sim {

struct RingShape {
  size_t bytes = 1 << 20;
  // A backlog is reported as this many times larger, so that small messages reach its bounds.
  size_t magnification = 1;
};

// One run of a daemon. As in a real event loop, it takes turns, and what it sends in a turn leaves
// at the end. What was to happen to it waits while it is paused and is dropped when it dies.
//
// Events point at it, so it must last as long as the simulator runs, dead or alive.
class Process {
 public:
  Process(Simulator& simulator, ipc::Component component);
  virtual ~Process();

  // Gives the two a fresh pair of rings, which follow any later change of `shape`.
  static void Link(Process& a, Process& b, const RingShape& shape);

  const ipc::Peer& self() const { return self_; }
  bool alive() const { return alive_; }
  bool paused() const { return paused_; }

  // These run `work` in a turn.
  void Post(std::function<void()> work);
  void After(Duration delay, std::function<void()> work);
  void Pause(bool paused);
  // Some of what it had sent is lost, and the others are detached from it.
  void Kill();

 protected:
  Simulator& simulator() const { return simulator_; }
  void Wake();
  // In place of any later request. An earlier one stands, and causes a needless turn.
  void WakeAt(TimePoint when);

  // The message being received takes this long, and no other is received meanwhile.
  void StayBusyFor(Duration duration);

  // A turn is Receive, the endpoint's OnTurnEnd, and Publish.
  virtual void TakeTurn() = 0;
  void Receive();
  void Publish();
  // Null unless such a daemon is attached.
  ipc::Port* PortTo(ipc::Component component) const;

  virtual ipc::Endpoint& endpoint() = 0;
  // These see each message before the endpoint does, and as it is sent.
  virtual void OnReceiving(const ipc::Message& /*message*/) {}
  virtual void OnSending(const ipc::Message& /*message*/) {}
  virtual void OnKilled() = 0;

 private:
  class End;

  void Turn();
  void Drain(End& end);

  Simulator& simulator_;
  const ipc::Peer self_;
  bool alive_ = true;
  bool paused_ = false;
  bool busy_ = false;
  bool turn_scheduled_ = false;
  TimePoint alarm_ = TimePoint::max();
  std::vector<std::function<void()>> posted_;
  std::vector<std::function<void()>> running_;
  std::vector<std::unique_ptr<End>> ends_;  // All that it ever had.
  std::vector<End*> attached_;
};

}  // namespace bulkhead::sim
