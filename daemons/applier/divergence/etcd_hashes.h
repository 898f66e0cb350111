#pragma once

#include <list>
#include <optional>

#include "daemons/applier/compaction/background_hash.h"
#include "daemons/applier/compaction/compactor.h"
#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/state/state_machine.h"
#include "proto/bulkhead/note.pb.h"

namespace bulkhead::applier {

// Answers the hash checks of etcd's members, as HashKV would.
class EtcdHashes {
 public:
  // Beyond this the oldest question is dropped, since etcd waits only a few seconds for each.
  static constexpr size_t kTasksMax = 4;

  EtcdHashes(Host& host, const RaftLink& raft, StateMachine& state, const Compactor& compactor)
      : host_(host), raft_(raft), state_(state), compactor_(compactor) {}

  void OnNote(const notepb::Note& note);
  // Call it at the end of each turn. A member that is out of service shows no hash, because etcd
  // would raise an alarm that stops the others too.
  void Tick(bool is_out_of_service);

 private:
  struct Task {
    notepb::EtcdHashAnswer answer;
    std::optional<BackgroundKvHash> hash;
  };

  // Returns whether the answer is complete.
  bool Advance(Task& task);

  Host& host_;
  const RaftLink& raft_;
  StateMachine& state_;
  const Compactor& compactor_;
  std::list<Task> tasks_;
};

}  // namespace bulkhead::applier
