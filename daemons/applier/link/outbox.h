#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "shared/ipc/messages.h"

namespace bulkhead::applier {

// Shares the port to one front end between results and events. A port is first in, first out, so
// only one large result at a time may wait in its backlog. The others wait here, where events and
// small results overtake them.
class Outbox {
 public:
  static constexpr size_t kSmallResultBytesMax = 4 << 10;

  explicit Outbox(ipc::Port& port) : port_(&port) {}

  // The payload is `first` and `second` joined.
  void SendResult(const ipc::Result& result, std::string_view first, std::string_view second);
  // The same, without a copy if the result has to wait.
  void SendResult(const ipc::Result& result, std::string payload);
  void SendEvents(const ipc::Events& range, std::string_view events);
  // Passes on the results whose turn has come. Call it in each turn.
  void Pump();
  // Passes on all results, for a message that must not overtake them.
  void Flush();

  // Everything that waits for space in the ring.
  size_t backlog() const { return port_->Backlog() + waiting_bytes_; }
  // At least the bytes of events among that, and 0 once the last events are in the ring.
  size_t event_backlog() const;

 private:
  struct Waiting {
    ipc::Result result;
    std::string payload;
  };

  // The port's backlog up to the message that left `sent_bytes_` at `end`.
  size_t BacklogUpTo(uint64_t end) const;
  bool MustWait(size_t payload_size) const;
  void SendNow(const ipc::Result& result, std::string_view first, std::string_view second);
  void SendFirstWaiting();

  ipc::Port* port_;
  std::deque<Waiting> waiting_;
  size_t waiting_bytes_ = 0;
  uint64_t sent_bytes_ = 0;  // Of results and events.
  uint64_t large_result_end_ = 0;
  uint64_t events_end_ = 0;
  size_t event_bytes_ = 0;  // event_backlog() just after the last events were sent.
};

}  // namespace bulkhead::applier
