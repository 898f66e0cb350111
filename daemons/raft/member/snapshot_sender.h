#pragma once

#include <deque>
#include <map>

#include "daemons/raft/member/applier_link.h"
#include "daemons/raft/member/context.h"
#include "daemons/raft/member/meter.h"

namespace bulkhead::raft {

// The window is the chunks that have been pulled from our applier and not yet staged by the
// receiver's. One window passes in a round trip, and may have to wait in the receiver's memory.
inline constexpr uint64_t kSnapshotWindow = 32;
// Release 0.1.0 names no window, and gives up if it is sent more than this.
inline constexpr uint64_t kFirstReleaseSnapshotWindow = 4;
// A chunk has about 1 MiB, but a large value makes it larger.
inline constexpr size_t kSnapshotWindowBytes = 40 << 20;
// Pulls that the applier has yet to answer. Their chunks are queued even if the link has no room.
inline constexpr uint64_t kSnapshotPullsMax = 4;
// In election timeouts: a transfer, or a follower's catching up, that makes no progress for this
// long is given up.
inline constexpr int kCatchUpPatience = 10;

// A leader's transfers of its store to the followers that need it.
class SnapshotSender {
 public:
  SnapshotSender(const Context& context, const ApplierLink& applier, uint64_t incarnation)
      : context_(context), applier_(applier), last_id_(incarnation >> 1) {}

  void OnOpened(const ipc::SnapshotOpened& opened);
  void OnChunk(const ipc::SnapshotChunk& chunk, std::string_view data);
  void On(MemberId from, const SnapshotResponse& response);
  void OnLinkDown(MemberId peer);
  void OnApplierDetached() { transfers_.clear(); }

  // Starts transfers, keeps them moving, and gives up on those that are stuck.
  void Send();

  // The receivers will need the entries after this one.
  Index needed_after() const;

 private:
  struct Transfer {
    uint64_t id = 0;
    Term term{};
    Index index{};  // The log's snapshot index, until the view is open.
    bool last_sent = false;
    uint64_t store_format = 0;  // The receiver's, once it has accepted.
    uint64_t window = 0;        // Likewise.
    uint64_t pulled = 0;
    uint64_t sent = 0;
    std::deque<size_t> unstaged{};  // The sizes of the last chunks sent.
    TimePoint moved;
    TransferMeter meter{};
  };
  // After a transfer, while the receiver's next replies show what it needs now.
  struct Cooldown {
    TimePoint until;
    Index index{};
  };
  using Iterator = std::map<MemberId, Transfer>::iterator;

  Iterator Find(uint64_t id);
  bool MayPull(MemberId receiver, const Transfer& transfer) const;
  void StartNeeded(const Leader& leader);
  // `problem` is null after a success.
  void End(Iterator transfer, const char* problem);

  const Context& context_;
  const ApplierLink& applier_;
  uint64_t last_id_;
  std::map<MemberId, Transfer> transfers_;
  std::map<MemberId, Cooldown> cooldowns_;
};

}  // namespace bulkhead::raft
