#include "daemons/applier/link/outbox.h"

#include <algorithm>
#include <utility>

namespace bulkhead::applier {
namespace {

// What a message adds to a backlog beyond its payload, rounded up.
constexpr size_t kMessageBytes = 128;

}  // namespace

void Outbox::SendResult(const ipc::Result& result, std::string_view first,
                        std::string_view second) {
  if (!MustWait(first.size() + second.size())) return SendNow(result, first, second);
  std::string payload(first);
  payload.append(second);
  SendResult(result, std::move(payload));
}

void Outbox::SendResult(const ipc::Result& result, std::string payload) {
  if (!MustWait(payload.size())) return SendNow(result, payload, {});
  waiting_bytes_ += payload.size();
  waiting_.push_back({result, std::move(payload)});
}

bool Outbox::MustWait(size_t payload_size) const {
  return payload_size > kSmallResultBytesMax &&
         (!waiting_.empty() || BacklogUpTo(large_result_end_) != 0);
}

void Outbox::SendNow(const ipc::Result& result, std::string_view first, std::string_view second) {
  port_->Send(result, {first, second});
  const size_t size = first.size() + second.size();
  sent_bytes_ += kMessageBytes + size;
  if (size > kSmallResultBytesMax) large_result_end_ = sent_bytes_;
}

void Outbox::SendEvents(const ipc::Events& range, std::string_view events) {
  event_bytes_ = event_backlog() + kMessageBytes + events.size();
  port_->Send(range, {events});
  sent_bytes_ += kMessageBytes + events.size();
  events_end_ = sent_bytes_;
}

void Outbox::Pump() {
  while (!waiting_.empty() && BacklogUpTo(large_result_end_) == 0) SendFirstWaiting();
}

void Outbox::Flush() {
  while (!waiting_.empty()) SendFirstWaiting();
}

void Outbox::SendFirstWaiting() {
  const Waiting& first = waiting_.front();
  SendNow(first.result, first.payload, {});
  waiting_bytes_ -= first.payload.size();
  waiting_.pop_front();
}

size_t Outbox::event_backlog() const { return std::min(event_bytes_, BacklogUpTo(events_end_)); }

size_t Outbox::BacklogUpTo(uint64_t end) const {
  const size_t backlog = port_->Backlog();
  return backlog - std::min<uint64_t>(backlog, sent_bytes_ - end);
}

}  // namespace bulkhead::applier
