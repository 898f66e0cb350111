#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "shared/metrics/board.h"

namespace bulkhead::ipc {

// How far the applier is, in memory that the front ends read. The applier publishes a state before
// it sends anyone anything of that state. So a front end that reads this after a request has
// arrived can tell, without a round trip, whether it has heard all that its client can know of.
class AppliedState {
 public:
  struct Position {
    int64_t revision = 0;
    // Changes with all else that decides a new watcher's fate: users, roles, tokens, whether auth
    // is on, and the compacted revision. Each applier counts for itself.
    uint64_t generation = 0;
  };

  // The member's, or null if this process has joined no board.
  static AppliedState* Map() {
    static_assert(kOffset + sizeof(AppliedState) <= metrics::kLastingBytes);
    char* const memory = static_cast<char*>(metrics::MapLastingMemory());
    return memory == nullptr ? nullptr : reinterpret_cast<AppliedState*>(memory + kOffset);
  }

  void Publish(uint64_t session, const Position& position) {
    session_.store(session, std::memory_order_relaxed);
    generation_.store(position.generation, std::memory_order_release);
    revision_.store(position.revision, std::memory_order_release);
  }

  // Empty unless the applier with this Peer::session was the last to publish. That excludes an
  // applier of a release that does not publish.
  std::optional<Position> Read(uint64_t session) const {
    const Position position{revision_.load(std::memory_order_acquire),
                            generation_.load(std::memory_order_acquire)};
    // Read last, so that a successor's position is not taken for this applier's.
    if (session_.load(std::memory_order_relaxed) != session) return std::nullopt;
    return position;
  }

  // Its place in the board's lasting bytes. Those before it are the applier's own.
  static constexpr size_t kOffset = 32;

 private:
  std::atomic<uint64_t> session_{};
  std::atomic<uint64_t> generation_{};
  std::atomic<int64_t> revision_{};
};

}  // namespace bulkhead::ipc
