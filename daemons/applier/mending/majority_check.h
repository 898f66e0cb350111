#pragma once

#include <string>

#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/store/store_directory.h"
#include "proto/bulkhead/note.pb.h"

namespace bulkhead::applier {

// Asks the leader whether a healthy majority exists without this member. Once that is confirmed, it
// condemns the store and ends the process, whose successor sets the store aside.
class MajorityCheck {
 public:
  // `token` must differ from that of earlier processes.
  MajorityCheck(Host& host, const RaftLink& raft, const StoreDirectory& directory, uint64_t token,
                std::string reason);

  void OnNote(const notepb::Note& note);
  // Call it at the end of each turn. Returns when to call again.
  TimePoint Tick(TimePoint now);

 private:
  Host& host_;
  const RaftLink& raft_;
  const StoreDirectory& directory_;
  const uint64_t token_;
  const std::string reason_;
  TimePoint ask_at_ = TimePoint::min();
  TimePoint warn_at_ = TimePoint::min();
};

}  // namespace bulkhead::applier
