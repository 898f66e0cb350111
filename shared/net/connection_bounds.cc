// How a ConnectionSet keeps within its bounds on connections and memory.

#include <sys/resource.h>

#include <algorithm>
#include <vector>

#include "shared/net/connection.h"
#include "shared/net/refusals.h"

namespace bulkhead::net {
namespace {

// Descriptors are kept back for the process's own needs, such as new rings and links to peers.
// Surplus connections may use half of them.
constexpr size_t kReservedFilesMax = 256;
// Long enough for a probe or a refusal, over TLS.
constexpr Duration kSurplusLife = std::chrono::seconds(3);
// A connection is stalled if, at its present pace, what it holds would last this many sweeps.
constexpr size_t kStalledSweeps = 8;

size_t FilesMax() {
  rlimit files{};
  return getrlimit(RLIMIT_NOFILE, &files) == 0 ? files.rlim_cur : SIZE_MAX;
}

}  // namespace

void ConnectionSet::Add(Fd socket, Services services) {
  const size_t files_max = FilesMax();
  const size_t reserved = std::min(kReservedFilesMax, files_max / 4);
  // The kernel gives out the lowest free number, so a high one means that few are left.
  const bool few_files = static_cast<size_t>(socket.get()) + reserved >= files_max;
  const bool surplus = few_files || ledger_.connections >= options_.connections_max;
  if (surplus) {
    Refusal("connections", absl::UnavailableError(few_files ? "the limit on open files is near"
                                                            : "there are too many connections"))
        .IgnoreError();
    if (!MakeRoomForSurplus(reserved / 2)) return;
  }
  auto* connection = new Connection(*this, std::move(socket), services, surplus);
  open_.Add(*connection);
  if (!surplus) return;
  surplus_.Add(*connection);
  if (!surplus_timer_.running()) surplus_timer_.StartAfter(kSurplusLife);
}

bool ConnectionSet::MakeRoomForSurplus(size_t count_max) {
  if (surplus_.size() < count_max) return true;
  const auto oldest = std::ranges::find_if(
      surplus_, [](const Connection& connection) { return connection.account_.surplus(); });
  if (oldest == surplus_.end()) return false;
  oldest->Close();
  surplus_.erase(oldest);
  return true;
}

void ConnectionSet::CloseOldSurplus() {
  for (Connection& connection : surplus_) {
    if (!connection.account_.surplus()) continue;
    const TimePoint end = connection.opened_ + kSurplusLife;
    if (end > loop_.now()) return surplus_timer_.StartAt(end);
    connection.Close();
  }
}

// Closes stalled connections while memory is short. Shares stop a single connection from taking all
// the memory, but many connections that never finish their requests or read their responses could
// hold it all between them.
void ConnectionSet::Sweep() {
  const size_t target = ledger_.bytes_max / 2;
  const bool pressed = ledger_.bytes > target + target / 2;
  std::vector<Connection*> stalled;
  for (Connection& connection : open_) {
    const Account& account = connection.account_;
    const size_t moved = account.released_bytes() - connection.released_at_sweep_;
    if (pressed && !account.is_peer() && moved < connection.held_at_sweep_ / kStalledSweeps) {
      stalled.push_back(&connection);
    }
    connection.released_at_sweep_ = account.released_bytes();
    connection.held_at_sweep_ = pressed ? account.bytes() : 0;
  }
  std::ranges::sort(stalled, std::greater(), [](Connection* one) { return one->account_.bytes(); });
  size_t left = ledger_.bytes;
  for (Connection* connection : stalled) {
    if (left <= target) break;
    left -= connection->account_.bytes();
    Refusal("stalled", absl::UnavailableError("closed a stalled connection to free memory"))
        .IgnoreError();
    connection->Close();
  }
}

}  // namespace bulkhead::net
