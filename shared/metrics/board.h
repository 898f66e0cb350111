#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shared/base/fd.h"
#include "shared/metrics/metrics.h"
#include "shared/metrics/table.h"
#include "shared/metrics/usage.h"

// The board is the shared memory in which a member's processes keep their metrics. It is one memfd,
// divided into seats. A seat holds one process's table of metrics (see table.h), its ring totals
// and its ping times.
//
// A process holds its seat by a file lock, so the kernel frees it at death and tells any reader who
// is alive. The next process of that component takes the seat and its counters over. No reader ever
// waits for, or wakes, another process. All of this is for a process's main thread.
namespace bulkhead::metrics {

absl::StatusOr<Fd> CreateBoard();
// Whether `fd` is a board, and of a layout that this build knows.
bool IsBoard(int fd);

// Takes a seat and moves this process's metrics there. `session` is as in ipc::Peer.
absl::Status JoinBoard(int board, std::string_view component, uint64_t session);

// Maps a few bytes of the board that belong to no seat. They are zero when the member starts, and
// keep their contents through any crash or upgrade until it stops. Only the applier uses them.
// Returns null if this process has joined no board.
inline constexpr size_t kLastingBytes = 64;
void* MapLastingMemory();

// How many bytes this process has ever sent to, and taken from, the process `peer_session`.
struct RingTotals {
  uint64_t peer_session = 0;
  uint64_t sent = 0;
  uint64_t taken = 0;
};
// Call it for each ring in turn, and then once with a session of 0.
void NoteRing(size_t index, const RingTotals& totals);

// The supervisor calls the first just before it pings a daemon, and the daemon calls the second
// when the ping arrives.
void NotePingSent(uint64_t session);
void NotePingReceived();

struct ProcessReading {
  std::string component;
  pid_t pid = 0;  // 0 for a seat whose process has gone.
  Usage usage;
  double seat_cpu_seconds = 0;  // Includes the CPU time of the seat's earlier processes.
  // Bytes that wait for it to take them, by the component that sent them.
  std::vector<std::pair<std::string, uint64_t>> waiting_bytes;
  // How long its last ping waited, or has waited so far.
  Duration heartbeat_delay{};
};

struct Reading {
  // Summed over its series: a counter, a gauge, or what a histogram has observed.
  double Value(std::string_view name) const;
  // How many observations a histogram has had.
  double Count(std::string_view name) const;
  // Entries that are committed and not yet applied.
  double ApplyLag() const;

  Values values;
  std::vector<ProcessReading> processes;
};

// The whole member, or this process alone if it has joined no board.
Reading ReadMember();

}  // namespace bulkhead::metrics
