#pragma once

#include <absl/container/flat_hash_set.h>

#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <list>
#include <string>
#include <string_view>
#include <utility>

#include "daemons/frontend/backend/links.h"
#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/backend/requests.h"

namespace bulkhead::frontend {

// Removes the queue keys of Lock and Campaign calls that gave up, and retries until the cluster
// accepts the removal. It acts as the member, because the caller's token or permission may be gone
// by then.
//
// A later call with the same lease uses the same key, and may go to another member. Such a call
// rewrites the key before it reports success, and a key is removed only if it has not been
// rewritten or is still behind another key. So a lock is never taken from its holder.
class KeyCleaner {
 public:
  static constexpr size_t kBytesMax = 64 << 20;

  // A lease's place in the queue for a name.
  struct Place {
    std::string name;
    int64_t lease = 0;
  };

  // While this object lives, the applier keeps a copy of the place. If this front end dies, the
  // applier gives the copy to another front end, which removes the key.
  class Backup : public boost::intrusive::list_base_hook<
                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
   public:
    Backup(KeyCleaner& owner, Place place);
    ~Backup();

    const Place& place() const { return place_; }
    // Records that the call gave up on the key that it wrote at `revision`. Without this the call
    // may have been granted, so an heir removes the key only while another key is ahead of it.
    void SetGivenUp(int64_t revision);
    void Send() const;

   private:
    const Links& links_;
    const Place place_;
    ipc::WaiterKey key_;
  };

  // `pending_max` bounds the removals that are under way: see HasRoom.
  KeyCleaner(EventLoop& loop, const MemberState& member, const Links& links, RequestTable& requests,
             size_t pending_max);
  ~KeyCleaner();

  // A removal is never dropped, so no call may join a queue while this is false.
  bool HasRoom() const;
  size_t size() const;

  // Removes the key that the call created at `revision`.
  void Remove(Place place, int64_t revision);
  // The same, for a call whose transaction created the key if it succeeded. `response` is at least
  // the beginning of the TxnResponse.
  void RemoveIfWritten(Place place, std::string_view response);
  // The same, for a transaction that is in doubt. Waits for its result first.
  void RemoveIfWritten(Place place, const InDoubtProposal& proposal);
  // For a key that the call may not have created: removes it only while another key is ahead.
  void RemoveIfWaiting(Place place);

  // Remembers, for a while, that this front end has granted the key. No removal of it can then be
  // in flight, so a holder who locks again need not rewrite the key.
  void NoteGranted(std::string_view key, int64_t create_revision);
  bool WasGranted(std::string_view key, int64_t create_revision) const;

  // Sends the new applier every backup.
  void OnNewApplier();
  // The applier hands over a key that a dead front end had backed up.
  void OnInheritedKey(const ipc::WaiterKey& key, std::string_view name);

 private:
  class Removal;

  Removal& Add(Place place);
  void Tick();

  const MemberState& member_;
  const Links& links_;
  RequestTable& requests_;
  const size_t pending_max_;
  boost::intrusive::list<Backup, boost::intrusive::constant_time_size<false>> backups_;
  uint64_t last_backup_ = 0;
  std::list<Removal> pending_;
  size_t bytes_ = 0;
  Timer timer_;
  absl::flat_hash_set<std::pair<size_t, int64_t>> granted_;  // The key's hash, and its creation.
};

}  // namespace bulkhead::frontend
