#pragma once

#include <list>
#include <optional>
#include <string_view>

#include "daemons/frontend/backend/links.h"
#include "daemons/frontend/report/reports.h"
#include "daemons/frontend/watch/watch_hub.h"

namespace bulkhead::frontend {

// This front end's part in answering a Load call: it tallies calls for the time asked, counts its
// watchers a slice at a time, and reports to the applier. It costs nothing at any other time.
class LoadSurveys {
 public:
  LoadSurveys(EventLoop& loop, const Links& links, Reports& reports, const WatchHub& hub)
      : loop_(loop), links_(links), reports_(reports), hub_(hub) {}

  void Start(const ipc::MeasureLoad& order, std::string_view request);
  // The applier that asked has gone.
  void Clear() { surveys_.clear(); }

 private:
  struct Survey {
    Survey(LoadSurveys& owner, uint64_t id, const operationspb::LoadRequest& request);
    Survey(const Survey&) = delete;
    Survey& operator=(const Survey&) = delete;
    ~Survey();

    const uint64_t id;
    std::list<LoadTally>& counting;  // The tallies that calls are added to.
    std::list<LoadTally> stopped;
    const std::list<LoadTally>::iterator tally;  // In one of the two.
    Timer timer;
    // The next watcher to count.
    uint64_t stream = 0;
    int64_t watcher = INT64_MIN;
  };

  void Advance(Survey& survey);
  // Returns false if it has more to count.
  bool CountWatchers(Survey& survey) const;

  EventLoop& loop_;
  const Links& links_;
  Reports& reports_;
  const WatchHub& hub_;
  std::list<Survey> surveys_;  // The applier bounds them.
};

}  // namespace bulkhead::frontend
