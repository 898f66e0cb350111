#pragma once

#include <deque>
#include <map>
#include <memory>

#include "daemons/applier/link/front_ends.h"
#include "daemons/applier/read/read_job.h"
#include "daemons/applier/store/host.h"
#include "daemons/applier/store/meter.h"
#include "daemons/applier/store/store.h"

namespace bulkhead::applier {

// Runs ReadJobs. Each gets one short step on the applier's thread, which is all that most need. The
// rest continue in the background over a pinned view. After each output a job waits, holding no
// thread, for a credit: the front end's word that it can take more.
class ReadScheduler {
 public:
  ReadScheduler(Host& host, Store& store, FrontEnds& front_ends)
      : host_(host), store_(store), front_ends_(front_ends) {}

  // A query is refused if too many are under way.
  void StartQuery(const Requester& requester, std::unique_ptr<ReadJob> job);
  // For the result of an entry, which is never refused. If it takes more than one step, the
  // requester is first told that the entry was applied.
  void StartResult(const Requester& requester, std::unique_ptr<ReadJob> job);

  void OnCredit(const Requester& requester);
  void Cancel(const Requester& requester);
  void CancelSession(uint64_t session);

  // Starts the steps that can run. Call it at the end of each turn.
  void OnTurnEnd();

 private:
  struct Reader {
    Requester requester;
    std::unique_ptr<ReadJob> job;
    std::shared_ptr<const View> view;
    std::optional<Output> output;
    bool awaits_credit = false;
    bool cancelled = false;
    std::optional<meter::QueryTimer::Rest> timer{};
  };

  std::optional<Output> StepInline(ReadJob& job);
  void Continue(const Requester& requester, std::unique_ptr<ReadJob> job,
                std::optional<Output> output);
  // `view` is the one that `finished` read, or null for the store as it is.
  void StartPrefetch(ReadJob& finished, std::shared_ptr<const View> view);
  void Run(const std::shared_ptr<Reader>& reader);
  void OnStepDone(const std::shared_ptr<Reader>& reader);

  Host& host_;
  Store& store_;
  FrontEnds& front_ends_;
  std::map<Requester, std::shared_ptr<Reader>> readers_;
  std::deque<std::weak_ptr<Reader>> ready_;
  size_t running_ = 0;
};

}  // namespace bulkhead::applier
