#include "daemons/raft/core/core.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/base/check.h"
#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

// No cluster counts this far, and a cluster that adopted such a term could run out of terms.
constexpr Term kTermMax{uint64_t{1} << 62};

}  // namespace

Core::Core(const Options& options, TimePoint now, Log& log, Outbox& outbox)
    : options_(options),
      now_(now),
      log_(log),
      outbox_(outbox),
      random_(options.seed),
      reads_(random_() >> 2),
      timer_(options_, now_, random_),
      role_(std::in_place_type<Follower>, options_, now_, log_, outbox_) {}

MemberId Core::leader_id() const {
  if (const auto* follower = std::get_if<Follower>(&role_)) return follower->leader();
  return std::holds_alternative<Leader>(role_) ? self() : kNoMember;
}

// ---- A turn ----

void Core::Step(MemberId from, const Message& message) {
  if (from == self() || !failure_.ok()) return;
  const auto step = [&](const auto& each) {
    if constexpr (requires { each.term; }) {
      if (each.term > kTermMax) return;
    }
    // What is committed stays so, whatever the sender's term.
    if constexpr (requires { each.membership; }) LearnCommit(each.membership);
    On(from, each);
  };
  std::visit(step, message);
}

void Core::Advance() {
  if (leader() != nullptr) AdvanceLeader(*leader());
  if (leader() != nullptr) return;
  if (log_.membership().WasRemoved(leader_id())) OnPeerLost(leader_id());
  RunElectionTimer();
  CountVotes();
}

void Core::Send() {
  SendReadRequest();
  if (leader() != nullptr) {
    leader()->Send();
    reads_.OnGrant(leader()->TakeOwnReadGrant());
  } else {
    SendVoteMessages();
    if (follower() != nullptr) follower()->SendAcknowledgement(watched_);
    SendFarewells();
  }
  CheckInvariants();
}

TimePoint Core::NextDeadline() const {
  if (const auto* leader = std::get_if<Leader>(&role_)) return leader->NextDeadline();
  TimePoint deadline = timer_.due();
  if (leader_id() != kNoMember) deadline = std::min(deadline, reads_.NextDeadline());
  if (log_.membership().WasRemoved(self())) deadline = std::min(deadline, farewell_due_);
  return deadline;
}

void Core::CheckInvariants() const {
  log_.CheckInvariants();
  CHECK(!pre_votes_ || leader_id() == kNoMember);
  if (const auto* follower = std::get_if<Follower>(&role_)) follower->CheckInvariants();
  if (const auto* leader = std::get_if<Leader>(&role_)) leader->CheckInvariants();
  if (const auto* candidate = std::get_if<Candidate>(&role_)) {
    CHECK(log_.vote() == self());
    CHECK(!candidate->requests_sent || log_.vote_synced());
  }
}

// ---- Terms and roles (thesis 3.3) ----

// A message of an earlier term changes nothing. So a member that has voted in a term takes no more
// entries from earlier leaders, and its vote stays a true statement about its log.
bool Core::AcceptTerm(Term term) {
  if (term > this->term()) EnterTerm(term, kNoMember);
  return term == this->term();
}

void Core::EnterTerm(Term term, MemberId vote) {
  log_.SetTermAndVote(term, vote);
  BecomeFollower();
}

void Core::BecomeFollower() {
  const bool led = leader() != nullptr;
  role_.emplace<Follower>(options_, now_, log_, outbox_);
  pre_votes_.reset();
  if (led) RestartElectionTimer();
}

void Core::BecomeLeader() {
  pre_votes_.reset();
  role_.emplace<Leader>(options_, now_, log_, outbox_);
  OnLeaderKnown();
}

void Core::OnLeaderKnown() {
  timer_.OnLeaderKnown();
  reads_.RetryAt(now_);
  log::Info(leader() != nullptr ? "became leader" : "following a leader",
            {{"leader-id", Hex(leader_id())}, {"term", Raw(term())}});
}

// Stepping down is always safe. The member keeps its vote, so the term can have no other leader.
void Core::AdvanceLeader(Leader& leader) {
  reads_.OnGrant(leader.TakeOwnReadGrant());
  if (!leader.Advance()) {
    log::Warn(log_.membership().IsVoter(self()) ? "stepped down: a quorum has not been heard from"
                                                : "stepped down: this member was removed",
              {{"term", Raw(term())}});
    BecomeFollower();
  } else if (!CanReplicate(leader)) {
    // A transfer cannot work, since the target would need our last entry.
    log::Warn("stepped down: entries do not reach a quorum", {{"term", Raw(term())}});
    SendToOtherMembers(Resignation{term()});
    BecomeFollower();
  }
}

bool Core::CanReplicate(const Leader& leader) const {
  const Membership& membership = log_.membership();
  if (stalled_.empty() || membership.CountVoters([&](MemberId id) { return IsStalled(id); }) == 0) {
    return true;
  }
  return membership.HasQuorum([&](MemberId id) {
    return id == self() || (!IsStalled(id) && leader.IsAlive(leader.followers().at(id)));
  });
}

// ---- Messages from a leader ----

// Only a leader sends these, and a term has at most one leader (Election Safety). So the sender is
// that leader, and a candidate of the same term has lost.
Follower* Core::AcceptLeader(MemberId from, Term term, Index commit) {
  if (!AcceptTerm(term) || leader() != nullptr) return nullptr;
  if (candidate() != nullptr) BecomeFollower();
  pre_votes_.reset();
  const bool is_news = from != leader_id();
  follower()->OnLeaderMessage(from, commit);
  if (is_news) OnLeaderKnown();
  RestartElectionTimer();
  return follower();
}

void Core::On(MemberId from, const AppendRequest& request) {
  Follower* const follower = AcceptLeader(from, request.term, request.commit);
  if (follower == nullptr) return;
  reads_.OnGrant(request.read_grant);
  failure_ = follower->On(request);
}

void Core::On(MemberId from, const Heartbeat& heartbeat) {
  // A deposed leader must learn of our term, or it would never bring this member back.
  if (heartbeat.term < term()) {
    return outbox_.Send(from, HeartbeatResponse{.term = term(), .health = health_});
  }
  Follower* const follower = AcceptLeader(from, heartbeat.term, heartbeat.commit);
  if (follower != nullptr) failure_ = follower->On(heartbeat, health_);
}

void Core::On(MemberId from, const CommitNotice& notice) {
  AcceptLeader(from, notice.term, notice.commit);
}

void Core::On(MemberId from, const ReadIndexResponse& response) {
  if (AcceptLeader(from, response.term, response.commit) != nullptr) reads_.OnGrant(response.grant);
}

void Core::On(MemberId from, const Resignation& resignation) {
  if (resignation.term == term()) OnPeerLost(from);
}

// ---- Other messages ----

template <typename ToLeader>
void Core::On(MemberId from, const ToLeader& message) {
  if (AcceptTerm(message.term) && leader() != nullptr) leader()->On(from, message);
}

// Step has learnt all that it says.
void Core::On(MemberId /*from*/, const Farewell& /*farewell*/) {}

// The others may not know that our removal is committed, and would wait for our vote for ever.
void Core::SendFarewells() {
  if (now_ < farewell_due_ || !log_.membership().WasRemoved(self())) return;
  farewell_due_ = now_ + options_.heartbeat_interval;
  SendToOtherMembers(Farewell{log_.membership_entry()});
}

void Core::SendToOtherMembers(const Message& message) {
  for (const MemberId id : log_.membership().members()) {
    if (id != self()) outbox_.Send(id, message);
  }
}

void Core::SendReadRequest() {
  if (leader_id() == kNoMember) return;
  const std::optional<uint64_t> id = reads_.TakeDue(now_, options_.heartbeat_interval);
  if (!id) return;
  const ReadIndexRequest request{term(), *id};
  if (leader() != nullptr) return leader()->On(self(), request);
  outbox_.Send(leader_id(), request);
}

// ---- What the owner reports ----

void Core::OnLinkUp(MemberId peer) {
  if (leader() != nullptr) return leader()->OnLinkUp(peer);
  if (peer == leader_id()) {
    reads_.RetryAt(now_);
    follower()->RepeatAcknowledgement();
  } else if (leader_id() == kNoMember && options_.eager_start) {
    StartFastElection();
  }
}

void Core::OnPeerLost(MemberId peer) {
  if (follower() == nullptr || peer == kNoMember || peer != leader_id()) return;
  log::Info("lost the leader", {{"leader-id", Hex(peer)}, {"term", Raw(term())}});
  StartFastElection();
  follower()->ForgetLeader();
}

void Core::SetStalled(MemberId peer, bool stalled) {
  if (stalled) {
    stalled_.insert(peer);
  } else {
    stalled_.erase(peer);
  }
}

void Core::ForgetPeer(MemberId peer) {
  if (pre_votes_) pre_votes_->erase(peer);
  if (candidate() != nullptr) candidate()->votes.erase(peer);
  if (leader() != nullptr) leader()->ForgetPeer(peer);
  OnPeerLost(peer);
}

// If our log holds a committed entry, it holds the committed entries before it too (Log Matching).
bool Core::LearnCommit(const EntryId& entry) {
  if (entry.index < log_.snapshot_index()) return true;
  if (!log_.Contains(entry)) return false;
  // A leader's commit index moves only in Leader::Advance, which follows any change of membership.
  if (leader() != nullptr) return true;
  log_.CommitTo(entry.index);
  // Our leader holds the entry too, unless a later leader committed it. Acknowledging it to a
  // deposed leader is harmless: each quorum includes a member that elected the later leader, and
  // that member has not acknowledged a rival entry.
  if (leader_id() != kNoMember) follower()->Match(entry.index);
  return true;
}

// A log that lacks the store's committed entry has nothing committed from there on, and the store
// holds all that is committed before. So the reset loses no committed entry (thesis 5.1).
void Core::AdoptSnapshot(const EntryId& entry, const Membership& membership) {
  if (LearnCommit(entry)) return;
  if (entry.index <= log_.commit()) {
    failure_ = absl::DataLossError(
        absl::StrCat("the store and the log disagree about the term of committed entry ",
                     entry.index, ": they belong to different members or clusters"));
    return;
  }
  AcceptTerm(entry.term);
  if (follower() == nullptr) BecomeFollower();
  log_.Reset(entry, membership);
  follower()->OnLogReset();
}

}  // namespace bulkhead::raft
