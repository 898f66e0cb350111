#include "daemons/frontend/services/load_survey.h"

#include "shared/api/parse.h"

namespace bulkhead::frontend {
namespace {

constexpr size_t kWatchersPerTurn = 4096;
constexpr Duration kNamingPause = std::chrono::milliseconds(10);

}  // namespace

LoadSurveys::Survey::Survey(LoadSurveys& owner, uint64_t id,
                            const operationspb::LoadRequest& request)
    : id(id),
      counting(owner.reports_.tallies),
      tally(counting.emplace(counting.end(), owner.reports_.user_names, request)),
      timer(owner.loop_, [&owner, this] { owner.Advance(*this); }) {
  timer.StartAfter(std::chrono::milliseconds(request.milliseconds()));
}

LoadSurveys::Survey::~Survey() {
  if (stopped.empty()) counting.erase(tally);
}

void LoadSurveys::Start(const ipc::MeasureLoad& order, std::string_view request) {
  if (operationspb::LoadRequest parsed; ParseMessage(request, parsed))
    surveys_.emplace_back(*this, order.survey, parsed);
}

void LoadSurveys::Advance(Survey& survey) {
  if (survey.stopped.empty())
    survey.stopped.splice(survey.stopped.end(), survey.counting, survey.tally);
  if (!CountWatchers(survey)) return survey.timer.StartAfter({});
  if (survey.tally->is_naming()) return survey.timer.StartAfter(kNamingPause);
  links_.applier->Send(ipc::LoadReport{survey.id}, {survey.tally->Report().SerializeAsString()});
  surveys_.remove_if([&](const Survey& each) { return &each == &survey; });
}

bool LoadSurveys::CountWatchers(Survey& survey) const {
  size_t budget = kWatchersPerTurn;
  const WatchSinks& streams = hub_.streams();
  for (auto each = streams.lower_bound(survey.stream); each != streams.end(); ++each) {
    const WatchSink& stream = **each;
    if (std::exchange(survey.stream, stream.number()) != stream.number())
      survey.watcher = INT64_MIN;
    const bool finished = stream.VisitWatchers(survey.watcher, [&](const Watcher& watcher) {
      survey.watcher = watcher.id;
      if (budget == 0) return false;
      --budget;
      survey.tally->Count(stream.call(), watcher.group->key(), {.watchers = 1});
      return true;
    });
    if (!finished) return false;
  }
  survey.stream = UINT64_MAX;
  return true;
}

}  // namespace bulkhead::frontend
