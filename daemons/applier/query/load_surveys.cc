#include "daemons/applier/query/load_surveys.h"

#include <algorithm>

#include "proto/bulkhead/operations.pb.h"
#include "shared/api/parse.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

// For a front end to count its watchers and name its users.
constexpr Duration kPatience = std::chrono::seconds(3);

}  // namespace

absl::Status LoadSurveys::Start(const Requester& requester, std::string_view request) {
  operationspb::LoadRequest parsed;
  if (!ParseMessage(request, parsed)) return absl::InternalError("bulkhead: a malformed survey");
  if (surveys_.size() >= kSurveysMax)
    return absl::ResourceExhaustedError("bulkhead: too many are measuring this member's load");
  Survey& survey = surveys_[++last_id_];
  survey.requester = requester;
  survey.deadline = host_.Now() + std::chrono::milliseconds(parsed.milliseconds()) + kPatience;
  front_ends_.ForEachPort([&](uint64_t session, ipc::Port& port) {
    survey.silent.insert(session);
    if (!front_ends_.congested(session)) port.Send(ipc::MeasureLoad{last_id_}, {request});
  });
  return absl::OkStatus();
}

void LoadSurveys::OnReport(uint64_t session, const ipc::LoadReport& report, std::string_view rows) {
  const auto found = surveys_.find(report.survey);
  if (found != surveys_.end() && found->second.silent.erase(session) != 0)
    found->second.rows.append(rows);
}

TimePoint LoadSurveys::Tick(TimePoint now) {
  TimePoint next = TimePoint::max();
  for (auto each = surveys_.begin(); each != surveys_.end();) {
    Survey& survey = each->second;
    if (!survey.silent.empty() && now < survey.deadline) {
      next = std::min(next, survey.deadline);
      ++each;
      continue;
    }
    wire::AppendNumber(survey.rows, operationspb::LoadResponse::kSilentFrontEndsFieldNumber,
                       survey.silent.size());
    front_ends_.Respond(survey.requester, raft_.MakeHeader(0), survey.rows);
    each = surveys_.erase(each);
  }
  return next;
}

}  // namespace bulkhead::applier
