#pragma once

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "daemons/frontend/watch/event_log.h"
#include "daemons/frontend/watch/history_reader.h"
#include "daemons/frontend/watch/watch_index.h"

namespace bulkhead::frontend {

// Gives lagging watchers their past events, a page at a time. Watchers that are at about the same
// revision form a "cohort", for which the page is read once. A page ends where the next waiting
// watcher begins, so a cohort grows as it moves.
//
// Three cohorts are served at a time. One is the furthest behind, so that it joins those ahead of
// it. One sweeps upwards, so that no watcher waits for ever behind newcomers. The third sweeps the
// watchers that need only recent events, and asks the applier for nothing.
class CatchUps {
 public:
  static constexpr size_t kCohortMax = 4096;
  // How far apart the revisions of a cohort's watchers may be.
  static constexpr int64_t kCohortSpan = 1024;
  // A revision is never split, so a watcher that needs more of one than this cannot be served.
  static constexpr size_t kRevisionBytesMax = 1 << 30;

  // `recent` ends at the revision of the live watchers. `before_page` is called before a page of
  // history is delivered.
  CatchUps(EventLoop& loop, RequestTable& requests, const WatchIndex& index, const EventLog& recent,
           std::function<void()> before_page);

  // Takes a lagging watcher, whose next_revision must not change until it is handed back to its
  // stream (see WatchSink) or removed.
  void Add(Watcher& watcher);
  // Does nothing for a watcher that is not here.
  void Remove(Watcher& watcher);
  void OnCompactRevision(int64_t revision) { compact_revision_ = revision; }

 private:
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

  // Ties go by age and id, since an order by address would differ between runs of a simulated seed.
  struct ByRevision {
    using is_transparent = void;

    bool operator()(const Watcher* a, const Watcher* b) const;
    bool operator()(const Watcher* a, int64_t b) const { return a->next_revision < b; }
    bool operator()(int64_t a, const Watcher* b) const { return a < b->next_revision; }
  };
  using Watchers = absl::btree_set<Watcher*, ByRevision>;

  class Cohort final : private HistoryReader::Audience {
   public:
    Cohort(CatchUps& owner, EventLoop& loop, RequestTable& requests);

    bool busy() const { return !members_.empty(); }
    // The waiting watcher, at `lowest` or above, whose turn is next. Turns go upwards by revision,
    // a page each, and start again at the bottom after the watcher that was then the highest.
    Watchers::iterator NextInSweep(int64_t lowest);
    // Takes its members from the waiting watchers, from `first` on.
    void Gather(Watchers::iterator first);
    void Remove(Watcher& watcher);
    void ReadHistory();
    void ReadRecent();

   private:
    const Interest& interest() override { return interest_; }
    bool Wants(const ipc::Event& event) override;
    void OnOverflow(int64_t revision, std::string_view events) override;
    void OnRevisions(const ipc::HistoryPage& page, std::string_view events) override;
    void OnCompacted(int64_t compact_revision) override;

    int64_t first_revision() const { return (*members_.begin())->next_revision; }
    // Gives the event to the members' groups that contain it. Returns whether there are any.
    bool Match(const ipc::Event& event);
    void Deliver(int64_t next_revision, int64_t current_revision);
    Watchers Disband();

    CatchUps& owner_;
    HistoryReader reader_;
    Watchers members_;
    Interest interest_;
    int64_t last_revision_ = kNoLimit;  // Just below the next waiting watcher.
    int64_t sweep_position_ = 0;
    int64_t sweep_top_ = 0;
    // The members' groups, each with its events of the page that is being delivered.
    absl::flat_hash_map<const WatchGroup*, std::vector<ipc::Event>> groups_;
    std::vector<WatchGroup*> matches_;
  };

  void Schedule();
  void StartCohorts();

  const WatchIndex& index_;
  const EventLog& recent_;
  const std::function<void()> before_page_;
  int64_t compact_revision_ = 0;
  Watchers waiting_;
  Cohort lowest_;
  Cohort swept_;
  Cohort recent_cohort_;
  Timer timer_;
};

}  // namespace bulkhead::frontend
