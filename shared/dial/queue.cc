#include "shared/dial/queue.h"

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <utility>

#include "shared/dial/grpc_time.h"

namespace bulkhead::dial {
namespace {

std::optional<Queue::Completion> Next(grpc::CompletionQueue& queue, gpr_timespec deadline) {
  void* tag = nullptr;
  bool ok = false;
  if (queue.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return std::nullopt;
  return Queue::Completion{static_cast<Operation*>(tag), ok};
}

}  // namespace

Queue::Queue() : queue_(std::make_unique<grpc::CompletionQueue>()) {}

Queue::~Queue() {
  queue_->Shutdown();
  // A cancelled call is freed by the completion of its last operation.
  while (RunOne(TimePoint::max())) {
  }
}

bool Queue::RunOne(TimePoint deadline) {
  const std::optional<Completion> completion = Wait(deadline);
  if (completion) Run(*completion);
  return completion.has_value();
}

void Queue::RunUntilIdle(TimePoint deadline) {
  const gpr_timespec grpc_deadline = ToGrpcTime(deadline);
  while (!is_idle() && Clock::now() < deadline) {
    if (const std::optional<Completion> completion = Next(*queue_, grpc_deadline)) Run(*completion);
  }
}

std::optional<Queue::Completion> Queue::Wait(TimePoint deadline) {
  return Next(*queue_, ToGrpcTime(deadline));
}

void Queue::Run(Completion completion) {
  --pending_;
  completion.operation->OnComplete(completion.ok);
}

Timer::Timer(Queue& queue, std::function<void()> on_fire)
    : queue_(queue), on_fire_(std::move(on_fire)) {}

Timer::~Timer() = default;

void Timer::Start(Duration delay) {
  alarm_ = std::make_unique<grpc::Alarm>();
  alarm_->Set(queue_.queue_.get(), ToGrpcTime(Clock::now() + delay), queue_.Begin(*this));
}

}  // namespace bulkhead::dial
