#include "shared/dial/queue.h"

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <utility>

#include "shared/dial/grpc_time.h"

namespace bulkhead::dial {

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

std::optional<Queue::Completion> Queue::Wait(TimePoint deadline) {
  void* tag = nullptr;
  bool ok = false;
  if (queue_->AsyncNext(&tag, &ok, ToGrpcTime(deadline)) != grpc::CompletionQueue::GOT_EVENT)
    return std::nullopt;
  return Completion{static_cast<Operation*>(tag), ok};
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
