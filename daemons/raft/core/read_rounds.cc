#include "daemons/raft/core/read_rounds.h"

#include <utility>

namespace bulkhead::raft {

void ReadRounds::OnMembershipChanged() {
  const Membership& membership = log_.membership();
  std::erase_if(participants_, [&](const auto& each) {
    return each.first != self_ && membership.Find(each.first) == nullptr;
  });
  for (const MemberId id : membership.members()) participants_.try_emplace(id);
  if (membership.IsVoter(self_)) EndRoundIfConfirmed();  // The quorum may have shrunk.
}

void ReadRounds::ForgetPeer(MemberId peer) {
  const auto found = participants_.find(peer);
  if (found != participants_.end()) found->second = {};
}

void ReadRounds::OnRequest(MemberId from, const ReadIndexRequest& request) {
  const uint64_t id = request.id;
  const auto found = participants_.find(from);
  if (found == participants_.end()) return;
  // A follower's request shows that the follower was in this term after its reads arrived, and so
  // is the leader now. If those two are a quorum, that is all that a round would prove.
  const auto is_either = [&](MemberId voter) { return voter == from || voter == self_; };
  if (from != self_ && request.shows_term && CommittedInTerm() &&
      log_.membership().HasQuorum(is_either)) {
    found->second.grant = {id, log_.commit()};
    return;
  }
  found->second.next_request = id;
  round_wanted_ = true;
}

uint64_t ReadRounds::OnHeartbeatSent(MemberId to) {
  return participants_.at(to).round_sent = round_;
}

// A response counts only for the round that its heartbeat named, so a delayed one confirms no read
// that arrived after it was sent.
void ReadRounds::OnHeartbeatResponse(MemberId from, uint64_t round) {
  Participant& participant = participants_.at(from);
  if (round <= participant.round_confirmed || round > round_) return;
  participant.round_confirmed = round;
  if (!round_open_ || round != round_) return;
  participant.round_confirmed_in_time = round;
  EndRoundIfConfirmed();
}

void ReadRounds::Advance(absl::FunctionRef<void(MemberId)> send_heartbeat) {
  // Until it commits in its own term, a leader does not know how much its predecessors committed.
  if (round_wanted_ && !round_open_ && CommittedInTerm()) {
    BeginRound();
    AskQuickestQuorum(send_heartbeat);
    EndRoundIfConfirmed();
  }
  if (now_ < widen_at_) return;
  widen_at_ = TimePoint::max();
  for (const auto& [id, participant] : participants_) {
    if (IsUnaskedVoter(id, participant)) send_heartbeat(id);
  }
}

ReadGrant ReadRounds::TakeGrant(MemberId member) {
  return std::exchange(participants_.at(member).grant, {});
}

bool ReadRounds::IsUnaskedVoter(MemberId id, const Participant& participant) const {
  return id != self_ && participant.round_sent != round_ && log_.membership().IsVoter(id);
}

void ReadRounds::BeginRound() {
  ++round_;
  round_open_ = true;
  round_wanted_ = false;
  read_index_ = log_.commit();
  widen_at_ = now_ + kQuorumPatience;
  for (auto& [id, participant] : participants_) {
    participant.current_request = std::exchange(participant.next_request, 0);
  }
}

// Asks only as many voters as a quorum needs, preferring those that ended a round most recently.
void ReadRounds::AskQuickestQuorum(absl::FunctionRef<void(MemberId)> send_heartbeat) {
  for (size_t asked = 1; asked < log_.membership().quorum(); ++asked) {
    MemberId best = kNoMember;
    uint64_t best_round = 0;
    for (const auto& [id, participant] : participants_) {
      if (!IsUnaskedVoter(id, participant)) continue;
      if (best != kNoMember && participant.round_confirmed_in_time <= best_round) continue;
      best = id;
      best_round = participant.round_confirmed_in_time;
    }
    send_heartbeat(best);
  }
}

void ReadRounds::EndRoundIfConfirmed() {
  const auto confirmed = [&](MemberId id) {
    return id == self_ || participants_.at(id).round_confirmed == round_;
  };
  if (!round_open_ || !log_.membership().HasQuorum(confirmed)) return;
  round_open_ = false;
  widen_at_ = TimePoint::max();
  for (auto& [id, participant] : participants_) {
    if (participant.current_request == 0) continue;
    participant.grant = {participant.current_request, read_index_};
  }
}

}  // namespace bulkhead::raft
