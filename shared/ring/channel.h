#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "shared/base/fd.h"
#include "shared/ipc/port.h"
#include "shared/loop/event_loop.h"
#include "shared/ring/ring.h"

namespace bulkhead::ring {

// Each direction. Small enough to stay in cache.
inline constexpr size_t kRingBytes = 512 << 10;
// A message that is too large for a frame lies whole in an area beside the ring, which takes memory
// only as far as it has been used. One that is too large for that goes through in chunks.
inline constexpr size_t kAreaBytes = 4 << 20;
// gRPC's own limit on a message, which nothing that we carry exceeds.
inline constexpr size_t kMessageBytesMax = size_t{2} << 30;

// What joins two processes: a memfd holding a ring each way, and an eventfd for each side, called
// its bell, which the other side writes to wake it.
struct ChannelFiles {
  static absl::StatusOr<ChannelFiles> Create();

  Fd memory;
  std::array<Fd, 2> bells;
};

// One side of a channel, served by an event loop. What is sent leaves at the end of the turn.
class Channel : public ipc::Port, private EventLoop::Poller, private EventLoop::FdHandler {
 public:
  struct Callbacks {
    std::function<void(const ipc::Message&)> on_message;
    // The other side wrote an invalid frame. Nothing more is delivered.
    std::function<void(const absl::Status&)> on_damage;
    // May be empty. Sees each message that is sent, with the first part of its payload.
    std::function<void(const ipc::Message&)> on_send{};
  };

  // `side` is 0 in one process and 1 in the other. Fails if the memory is of another version.
  static absl::StatusOr<std::unique_ptr<Channel>> Open(EventLoop& loop, ChannelFiles files,
                                                       size_t side, Callbacks callbacks);
  ~Channel() override;

  size_t Backlog() const override { return backlog_bytes_; }
  void PauseReceiving(bool paused) override { paused_ = paused; }

  // Totals since the channel was made. One side's bytes_sent minus the other's bytes_taken is the
  // number of bytes waiting.
  uint64_t bytes_sent() const { return writer_.position() + backlog_bytes_; }
  uint64_t bytes_taken() const { return reader_.position(); }

  // Delivers what has arrived. The loop does this every turn.
  void Poll() override;

 private:
  struct Mapping;
  struct Waiting {
    uint32_t tag;
    std::string bytes;
  };

  Channel(EventLoop& loop, std::unique_ptr<Mapping> mapping, ChannelFiles files, size_t side,
          Callbacks callbacks);

  void Write(ipc::Type type, std::string_view header,
             std::initializer_list<std::string_view> payload, bool wake) override;
  void Flush() override;
  bool PrepareToSleep() override;
  void Awake() override;
  void OnReady(uint32_t /*epoll_events*/) override {}

  // Whether a message, or a chunk, of this size can be sent now.
  bool Fits(size_t size);
  // Returns where to put it, in the ring or the area, or null if it does not fit.
  char* Reserve(uint32_t tag, size_t size);
  void MoveBacklog();
  absl::Status Receive();
  absl::Status Deliver(const Frame& frame);

  EventLoop& loop_;
  std::unique_ptr<Mapping> mapping_;
  std::array<Fd, 2> bells_;
  size_t side_;
  Callbacks callbacks_;
  Writer writer_;
  Reader reader_;
  std::deque<Waiting> backlog_;  // Frames that did not fit.
  size_t backlog_bytes_ = 0;
  size_t area_used_ = 0;
  uint64_t area_free_at_ = 0;  // The area is free once the reader has reached this position.
  std::string partial_;        // The chunks so far of a large message.
  bool wake_peer_ = false;
  bool paused_ = false;
  bool damaged_ = false;
};

}  // namespace bulkhead::ring
