#pragma once

#include <absl/status/status.h>

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "daemons/applier/link/front_ends.h"
#include "daemons/applier/link/raft_link.h"

namespace bulkhead::applier {

// Answers the Load call. A client reaches only one front end, and only the applier reaches them
// all, so it has each measure its own clients and joins their reports.
class LoadSurveys {
 public:
  static constexpr size_t kSurveysMax = 8;

  LoadSurveys(Host& host, const RaftLink& raft, FrontEnds& front_ends, uint64_t session)
      : host_(host), raft_(raft), front_ends_(front_ends), last_id_(session) {}

  // `request` is a valid operationspb.LoadRequest.
  absl::Status Start(const Requester& requester, std::string_view request);
  void OnReport(uint64_t session, const ipc::LoadReport& report, std::string_view rows);
  // Call it at the end of each turn. Returns when to call again.
  TimePoint Tick(TimePoint now);

 private:
  struct Survey {
    Requester requester;
    TimePoint deadline;
    std::set<uint64_t> silent;  // Sessions.
    std::string rows;
  };

  Host& host_;
  const RaftLink& raft_;
  FrontEnds& front_ends_;
  uint64_t last_id_;
  std::map<uint64_t, Survey> surveys_;
};

}  // namespace bulkhead::applier
