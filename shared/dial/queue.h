#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

#include "shared/base/time.h"

namespace grpc {
class Alarm;
class CompletionQueue;
}  // namespace grpc

namespace bulkhead::dial {

// Something that gRPC does in the background, such as one read of a call.
class Operation {
 public:
  virtual ~Operation() = default;
  // `ok` is gRPC's verdict. For a read, false means that the stream has ended.
  virtual void OnComplete(bool ok) = 0;
};

// gRPC's completion queue. The callbacks of its calls and timers run only within its Run methods.
// The queue, its calls and its timers belong to one thread at a time; only Wait is thread-safe.
class Queue {
 public:
  struct Completion {
    Operation* operation;
    bool ok;
  };

  Queue();
  // Each call must have ended or been cancelled, and each timer must have fired.
  ~Queue();

  // Waits for an operation to complete, and runs its callbacks. False if `deadline` came first.
  bool RunOne(TimePoint deadline);
  // Does that until the queue is idle or `deadline` passes.
  void RunUntilIdle(TimePoint deadline);
  // The two halves of RunOne, for an event loop that leaves the waiting to another thread.
  std::optional<Completion> Wait(TimePoint deadline);
  void Run(Completion completion);

  // Whether every operation has completed and been run.
  bool is_idle() const { return pending_ == 0; }

 private:
  friend class Call;
  friend class Timer;

  // Returns gRPC's tag for an operation that is about to start.
  void* Begin(Operation& operation) {
    ++pending_;
    return &operation;
  }

  const std::unique_ptr<grpc::CompletionQueue> queue_;
  size_t pending_ = 0;
};

// Calls back from a Queue after a delay. Once started, it must live until it has fired.
class Timer final : private Operation {
 public:
  Timer(Queue& queue, std::function<void()> on_fire);
  ~Timer() override;

  void Start(Duration delay);

 private:
  void OnComplete(bool /*ok*/) override { on_fire_(); }

  Queue& queue_;
  const std::function<void()> on_fire_;
  std::unique_ptr<grpc::Alarm> alarm_;
};

}  // namespace bulkhead::dial
