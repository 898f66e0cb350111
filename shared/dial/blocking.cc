#include "shared/dial/blocking.h"

#include <utility>

namespace bulkhead::dial {

absl::Status CallAndWait(const Channel& channel, const std::string& path,
                         const CallOptions& options, const MessageLite& request,
                         MessageLite& response) {
  absl::Status result;
  Queue queue;
  Call call;
  call.PrepareUnary(options, [&](const absl::Status& status, Response& received) {
    result = status.ok() ? received.ParseInto(response) : status;
  });
  call.Start(channel, path, queue, request);
  queue.RunUntilIdle(TimePoint::max());
  return result;
}

BlockingStream::BlockingStream(const Channel& channel, const std::string& path,
                               const CallOptions& options) {
  call_.PrepareStream(
      options, [this](Response& response) { OnMessage(response); },
      [this](const absl::Status& status) { status_ = status; });
  call_.Start(channel, path, queue_);
}

BlockingStream::Event BlockingStream::Read(MessageLite& message, Duration wait) {
  const TimePoint deadline = Clock::now() + wait;
  destination_ = &message;
  call_.PauseReading(false);
  while (call_.active()) {
    if (destination_ == nullptr) return Event::kMessage;
    if (!queue_.RunOne(deadline)) return Event::kNothingYet;
  }
  return Event::kEnded;
}

void BlockingStream::OnMessage(Response& response) {
  call_.PauseReading(true);
  const absl::Status parsed = response.ParseInto(*std::exchange(destination_, nullptr));
  if (!parsed.ok()) call_.Abort(parsed);
}

}  // namespace bulkhead::dial
