#include "tools/ctl/migration/roster.h"

#include <algorithm>

#include "proto/bulkhead/operations.pb.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

// Only Bulkhead knows the call Position. A learner refuses it, which etcd's would not get as far
// as.
absl::Status Ask(const Target& target, Roster::Seat& seat, uint32_t& etcd_minor) {
  std::string cause;
  ASSIGN_OR_RETURN(client, Client::Open(target));
  ASSIGN_OR_RETURN(status, client->Ask<pb::StatusResponse>(rpc::kStatus, pb::StatusRequest(),
                                                           {.cause = &cause}));
  if (status.header().member_id() != seat.member.id())
    return absl::NotFoundError("another member answers at its URL");
  const auto position = client->Ask<operationspb::PositionResponse>(
      rpc::kPosition, operationspb::PositionRequest(), {.cause = &cause});
  const bool is_etcd = absl::IsUnimplemented(position.status());
  if (!is_etcd && !status.islearner()) RETURN_IF_ERROR(position.status());
  if (position.ok()) etcd_minor = position->etcd_minor();
  seat.program = is_etcd ? Roster::Program::kEtcd : Roster::Program::kBulkhead;
  seat.status = status;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Roster> Roster::Take(const Target& target) {
  ASSIGN_OR_RETURN(
      list, AskOnce<pb::MemberListResponse>(target, rpc::kMemberList, pb::MemberListRequest()));
  Roster roster;
  for (const pb::Member& member : list.members()) {
    Seat& seat =
        roster.seats.emplace_back(Seat{.member = member, .problem = "it has never started"});
    for (const std::string& url : member.clienturls()) {
      if (seat.program == Program::kUnknown)
        seat.problem = std::string(Ask(target.At(url), seat, roster.etcd_minor).message());
    }
  }
  std::ranges::sort(roster.seats, {}, [](const Seat& seat) { return seat.member.name(); });
  return roster;
}

size_t Roster::Count(Program program) const {
  return std::ranges::count(seats, program, &Seat::program);
}

}  // namespace bulkhead::ctl
