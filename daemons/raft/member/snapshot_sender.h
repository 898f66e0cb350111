#pragma once

#include <map>

#include "daemons/raft/member/applier_link.h"
#include "daemons/raft/member/context.h"
#include "daemons/raft/member/meter.h"

namespace bulkhead::raft {

// Chunks that have been pulled from our applier and not yet staged by the receiver's.
inline constexpr uint64_t kSnapshotWindow = 4;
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
    bool accepted = false;
    bool last_sent = false;
    uint64_t store_format = 0;  // The receiver's, once it has accepted.
    uint64_t pulled = 0;
    uint64_t sent = 0;
    uint64_t staged = 0;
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
