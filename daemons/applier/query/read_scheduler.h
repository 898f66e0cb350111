#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemons/applier/link/front_ends.h"
#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/read/read_job.h"
#include "daemons/applier/store/host.h"
#include "daemons/applier/store/meter.h"
#include "daemons/applier/store/store.h"

namespace bulkhead::applier {

// Runs ReadJobs. Each gets one short step on the applier's thread, which is all that most need. The
// rest continue in the background over a pinned view. After each output a job waits, holding no
// thread, for a credit: the front end's word that it can take more.
//
// Background readers take turns, one step at a time. A reader's "service" is the budget that it has
// spent so far. While that is small, its steps run at normal priority in Lane::kRead, and after
// that in Lane::kScan. A lane is given no more steps than it has threads, so that the order is
// decided here, as late as possible.
class ReadScheduler {
 public:
  // The memory that readers share while they work towards their next output. See MayGrow.
  static constexpr size_t kHeldBytesMax = 64 << 20;

  ReadScheduler(Host& host, Store& store, FrontEnds& front_ends)
      : host_(host), store_(store), front_ends_(front_ends) {}

  // A query is refused if too many are under way.
  void StartQuery(const Requester& requester, std::unique_ptr<ReadJob> job);
  // The same for a leader call, whose answer goes to Raft. The job must have only one output.
  void StartLeaderCall(const RaftLink& raft, const ipc::RoutedQuery& from,
                       std::unique_ptr<ReadJob> job);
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
    enum class State : uint8_t { kReady, kRunning, kAwaitingCredit };

    Requester requester;
    std::unique_ptr<ReadJob> job;
    const RaftLink* raft = nullptr;  // Only for a leader call.
    uint64_t caller = 0;
    std::shared_ptr<const View> view{};
    uint64_t arrival = 0;
    int64_t service = 0;
    size_t held_bytes = 0;
    State state = State::kReady;
    bool cancelled = false;
    std::optional<meter::QueryTimer::Rest> timer{};
  };

  struct LaneState {
    const Lane lane;
    size_t running = 0;
    uint64_t steps = 0;
  };

  void StartRefusable(Reader reader);
  // Does nothing once this turn has spent enough on such steps.
  std::optional<Output> StepInline(Reader& reader);
  static void Account(Reader& reader, const Budget& budget, const std::optional<Output>& output);
  void Continue(Reader started, std::optional<Output> output);
  void Send(const Reader& reader, Output output);
  bool IsCongested(const Reader& reader) const;

  void AddWorking(Reader& reader);
  void StartSteps();
  // The reader whose turn it is in the lane, or null.
  Reader* Choose(const LaneState& lane) const;
  bool MayGrow(const Reader& reader, size_t total_bytes) const;
  void Run(const std::shared_ptr<Reader>& reader, LaneState& lane);
  void OnStepDone(Reader& reader, const Budget& budget, std::optional<Output> output);
  // Disposes of a reader that is not running.
  void Retire(Reader& reader);
  // `view` is the one that `finished` read, or null for the store as it is.
  void StartPrefetch(ReadJob& finished, std::shared_ptr<const View> view);

  Host& host_;
  Store& store_;
  FrontEnds& front_ends_;
  std::map<Requester, std::shared_ptr<Reader>> readers_;
  std::vector<Reader*> working_;  // The readers that are ready or running, in order of arrival.
  LaneState short_reads_{Lane::kRead};
  LaneState long_reads_{Lane::kScan};
  uint64_t arrivals_ = 0;
  int64_t spent_inline_ = 0;  // In this turn.
};

}  // namespace bulkhead::applier
