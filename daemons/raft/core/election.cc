// The part of Core that asks for votes, grants them and counts them (thesis 3.4).

#include <utility>

#include "daemons/raft/core/core.h"
#include "shared/base/log.h"

namespace bulkhead::raft {

// ---- Granting a vote ----

// The election restriction (thesis 3.6.1). A committed entry is on a quorum, which shares a voter
// with the winner's quorum. That voter refuses any log that is behind its own, so the winner holds
// the entry (Leader Completeness). Our log counts as it is in memory. What it has
// lost to a truncation that is not yet synced was never committed.
bool Core::IsUpToDate(const EntryId& candidates_last) const {
  const EntryId ours = log_.last_entry();
  return std::pair(candidates_last.term, candidates_last.index) >= std::pair(ours.term, ours.index);
}

bool Core::HasRecentLeader() {
  return leader() != nullptr || (follower() != nullptr && follower()->HasRecentLeader());
}

// This is the only place where a member votes for another. It votes once in a term, and two quorums
// share a voter, so a term has at most one leader (Election Safety). SendVoteMessages sends the
// grant once the vote is synced, so that a restart cannot lead to a second vote.
//
// Learners vote too: the candidate's membership decides whose votes count, and ours may be older.
void Core::On(MemberId from, const VoteRequest& request) {
  // A member that cannot hear the leader must not depose it (thesis 4.2.3).
  if (request.term > term() && !request.is_transfer && HasRecentLeader()) return;
  if (!AcceptTerm(request.term)) return;

  const bool is_repeat = log_.vote() == from;
  const bool can_vote = log_.vote() == kNoMember && leader_id() == kNoMember;
  if (!is_repeat && !(can_vote && IsUpToDate(request.last_entry))) {
    return outbox_.Send(from, VoteResponse{term(), /*granted=*/false, log_.membership_entry()});
  }
  if (!is_repeat) log_.SetTermAndVote(term(), from);
  follower()->vote_response_due = true;  // A candidate or a leader has voted for itself.
  pre_votes_.reset();
  timer_.EndFast();
  RestartElectionTimer();
}

// Nothing that rests on a vote leaves before the vote is durable (thesis 3.8). A new term replaces
// the role, and so drops what was waiting here.
void Core::SendVoteMessages() {
  if (!log_.vote_synced()) return;
  if (follower() != nullptr && std::exchange(follower()->vote_response_due, false)) {
    outbox_.Send(log_.vote(), VoteResponse{term(), /*granted=*/true, log_.membership_entry()});
  }
  // Learners are asked too, though their votes do not count. A learner may be the only member left
  // that knows that a voter's removal is committed, and it says so only in a response.
  if (candidate() != nullptr && !std::exchange(candidate()->requests_sent, true)) {
    SendToOtherMembers(
        VoteRequest{term(), log_.last_entry(), candidate()->is_transfer, log_.membership_entry()});
  }
}

// ---- Pre-votes (thesis 9.6) ----
// A pre-vote promises nothing, so it needs no sync and has no bearing on safety. It keeps a member
// that could not win from raising everyone's term.

void Core::On(MemberId from, const PreVoteRequest& request) {
  if (request.term > term()) OnPeerLost(from);  // If it was our leader, it has stepped down.
  // While our vote is on its way to disk, the election that it belongs to may yet succeed.
  const bool voting = log_.vote() != kNoMember && !log_.vote_synced();
  if (request.term <= term() || HasRecentLeader() || voting || !IsUpToDate(request.last_entry)) {
    return outbox_.Send(from, PreVoteResponse{term(), /*granted=*/false, log_.membership_entry()});
  }
  outbox_.Send(from, PreVoteResponse{request.term, /*granted=*/true, log_.membership_entry()});
  // Two pre-votes at once would lead to a split vote. The longer log goes on, or else the lower id.
  if (request.last_entry != log_.last_entry() || from < self()) pre_votes_.reset();
  if (!pre_votes_) timer_.Yield();
}

void Core::On(MemberId from, const PreVoteResponse& response) {
  if (!response.granted) {
    AcceptTerm(response.term);
  } else if (pre_votes_ && response.term == Next(term())) {
    pre_votes_->insert(from);
  }
}

void Core::StartPreVote() {
  pre_votes_ = std::set{self()};
  RestartElectionTimer();
  SendToOtherMembers(PreVoteRequest{Next(term()), log_.last_entry(), log_.membership_entry()});
}

// ---- Being a candidate ----

void Core::BecomeCandidate(bool is_transfer) {
  EnterTerm(Next(term()), self());
  log::Info("standing for election", {{"term", Raw(term())}});
  role_.emplace<Candidate>(Candidate{.votes = {self()}, .is_transfer = is_transfer});
  timer_.OnVoteSyncStarted();
  timer_.OnCandidacy();
  RestartElectionTimer();
}

void Core::On(MemberId from, const VoteResponse& response) {
  if (AcceptTerm(response.term) && candidate() != nullptr && response.granted) {
    candidate()->votes.insert(from);
  }
}

void Core::On(MemberId from, const TimeoutNow& request) {
  Follower* const follower = AcceptLeader(from, request.term, request.commit);
  if (follower == nullptr) return;
  if (health_.DeclinesToLead()) return follower->SendHeartbeatResponse(/*read_round=*/0, health_);
  if (log_.membership().IsVoter(self())) BecomeCandidate(/*is_transfer=*/true);
}

// Only the voters of our own membership in force count. Log::membership says why that is safe.
void Core::CountVotes() {
  const Membership& membership = log_.membership();
  if (!membership.IsVoter(self())) return;
  const auto voted = [&](MemberId id) { return candidate()->votes.contains(id); };
  const auto pre_voted = [&](MemberId id) { return pre_votes_->contains(id) && !IsStalled(id); };
  // Our own vote counts only once synced, or after a restart we could lead this term again.
  if (candidate() != nullptr && log_.vote_synced() && membership.HasQuorum(voted)) {
    BecomeLeader();
  } else if (pre_votes_ && membership.HasQuorum(pre_voted)) {
    BecomeCandidate(/*is_transfer=*/false);
  }
}

// ---- When to start ----

void Core::RunElectionTimer() {
  if (log_.vote_synced() && timer_.OnVoteSynced()) RestartElectionTimer();
  if (log_.membership().IsOnlyVoter(self()) && candidate() == nullptr) {
    BecomeCandidate(/*is_transfer=*/false);
  }
  if (!log_.vote_synced()) timer_.OnVoteSyncStarted();
  if (now_ < timer_.due()) return;

  if (follower() != nullptr) follower()->ForgetLeader();
  if (timer_.vote_syncing() || !log_.membership().IsVoter(self())) return RestartElectionTimer();
  if (timer_.DelayIfUnhealthy(health_)) return;
  // Stalled peers are left out only when pre-votes are counted.
  if (options_.pre_vote || timer_.fast() || !stalled_.empty()) return StartPreVote();
  BecomeCandidate(/*is_transfer=*/false);
}

void Core::RestartElectionTimer() {
  timer_.Restart(/*awaits_votes=*/candidate() != nullptr && !pre_votes_);
}

// The voters start pre-votes in the order of their ids, leaving out the leader that was lost.
void Core::StartFastElection() {
  timer_.BeginFast();
  if (candidate() != nullptr) return;
  const auto goes_first = [&](MemberId id) { return id < self() && id != leader_id(); };
  timer_.ExpireInTurn(log_.membership().CountVoters(goes_first), health_);
}

}  // namespace bulkhead::raft
