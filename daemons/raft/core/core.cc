#include "daemons/raft/core/core.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

// A candidate's wait doubles with each round that elects nobody, this many times.
constexpr int kBackOffStepsMax = 3;
// In a hurry, voters take turns at this fraction of a heartbeat interval.
constexpr int kStaggersPerHeartbeat = 5;
// In election timeouts: long enough for the others to have tried twice.
constexpr int kDivergedDelay = 4;
// In election timeouts: far longer than a deposed leader can go on without noticing.
constexpr int kContradictionPatience = 10;
// No cluster counts this far, and one that adopted such a term could run out of them.
constexpr Term kTermMax = Term{1} << 62;

bool CarriesCommit(Kind kind) {
  return kind == Kind::kPreVote || kind == Kind::kPreVoteReply || kind == Kind::kVote ||
         kind == Kind::kVoteReply || kind == Kind::kFarewell;
}

}  // namespace

absl::Status LostEntriesError(Id member, Index acknowledged, Index last) {
  return absl::DataLossError(absl::StrCat(
      "member ", log::Hex(member), " acknowledged entry ", acknowledged, " but its log ends at ",
      last, ": its data was lost or replaced by an older copy. ", kHowToReplace));
}

Core::Core(const Options& options, TimePoint now, Log& log, Outbox& outbox)
    : options_(options),
      now_(now),
      log_(log),
      outbox_(outbox),
      random_(options.seed),
      read_sent_(random_() >> 2),
      read_grant_{.id = read_sent_} {
  RestartElectionTimer();
}

void Core::Step(Id from, const Message& message) {
  if (message.term > kTermMax || !failure_.ok()) return;
  if (message.kind == Kind::kResign && message.term == term()) return OnStreamBroken(from);
  // Without a leader, this is how a member learns of a change that decides who may vote.
  if (CarriesCommit(message.kind)) LearnCommit(message.commit, message.hint);
  if (message.kind < Kind::kPreVote || message.kind >= Kind::kFarewell) return;
  if (message.kind == Kind::kPreVote) return OnPreVote(from, message);
  if (message.kind == Kind::kPreVoteReply) return OnPreVoteReply(from, message);
  if (!AcceptTerm(from, message)) return;

  switch (message.kind) {
    case Kind::kVote:
      return OnVote(from, message);
    case Kind::kVoteReply:
      if (standing_ && !message.Has(kRejected)) votes_.insert(from);
      return;
    case Kind::kAppend:
      if (!Follow(from, message)) return;
      Grant({message.id, message.hint});
      return OnAppend(from, message);
    case Kind::kHeartbeat:
      if (Follow(from, message)) OnHeartbeat(from, message);
      return;
    case Kind::kCommit:
      Follow(from, message);
      return;
    case Kind::kTimeoutNow:
      if (Follow(from, message)) OnTimeoutNow(from);
      return;
    case Kind::kReadIndexReply:
      if (Follow(from, message)) Grant({message.id, message.index});
      return;
    case Kind::kAppendReply:
      if (leader_) leader_->OnAppendReply(from, message);
      return;
    case Kind::kHeartbeatReply:
      if (leader_) leader_->OnHeartbeatReply(from, message);
      return;
    case Kind::kReadIndex:
      if (leader_) leader_->RequestRead(from, message.id);
      return;
    default:
      return;
  }
}

void Core::Advance() {
  if (leader_) {
    Grant(leader_->read_grant());
    if (!leader_->Advance()) {
      log::Warn(log_.membership().IsVoter(self()) ? "stepped down: a quorum has not been heard from"
                                                  : "stepped down: this member was removed",
                {{"term", term()}});
      StepDown();
    } else if (CanReplicate()) {
      return;
    } else {
      Resign();
    }
  }
  if (leader_id_ != 0 && log_.membership().WasRemoved(leader_id_)) OnStreamBroken(leader_id_);
  RunElectionTimer();
  CountVotes();
}

void Core::Send() {
  SendReadRequest();
  if (leader_) {
    leader_->Send();
    Grant(leader_->read_grant());
    return;
  }
  if (vote_unsent_ && log_.vote_synced()) {
    vote_unsent_ = false;
    if (standing_) AskMembers(Kind::kVote, term(), vote_flags_);
    if (log_.vote() != self()) {
      SendWithCommit(log_.vote(), {.kind = Kind::kVoteReply, .term = term()});
    }
  }
  SendAcknowledgement();
  SendFarewells();
}

TimePoint Core::NextDeadline() const {
  if (leader_) return leader_->NextDeadline();
  TimePoint deadline = election_due_;
  if (leader_id_ != 0 && read_grant_.id < read_sent_)
    deadline = std::min(deadline, read_retry_due_);
  if (log_.membership().WasRemoved(self())) deadline = std::min(deadline, farewell_due_);
  return deadline;
}

// ---- Terms and roles ----

bool Core::AcceptTerm(Id from, const Message& message) {
  if (message.term < term()) {
    // A deposed leader must hear of it, or it would never bring this member back.
    if (message.kind == Kind::kHeartbeat) {
      outbox_.Send(from, {.kind = Kind::kHeartbeatReply, .term = term(), .flags = health_});
    }
    return false;
  }
  if (message.term > term()) {
    // Raft thesis, 4.2.3: a member that cannot hear the leader must not depose it.
    if (message.kind == Kind::kVote && !message.Has(kTransfer) && HasRecentLeader()) return false;
    EnterTerm(message.term, 0);
  }
  return true;
}

void Core::EnterTerm(Term term, Id vote) {
  log_.SetVote(term, vote);
  matched_ = acknowledged_ = leader_commit_ = 0;
  reply_due_ = vote_unsent_ = false;
  contradicted_since_.reset();
  StepDown();
}

void Core::StepDown() {
  const bool led = leader_.has_value();
  leader_.reset();
  polling_ = standing_ = false;
  SetLeader(0);
  if (led) RestartElectionTimer();
}

bool Core::CanReplicate() const {
  const Membership& membership = log_.membership();
  if (stalled_.empty() || membership.CountVoters([&](Id id) { return IsStalled(id); }) == 0)
    return true;
  return membership.HasQuorum([&](Id id) {
    return id == self() || (!IsStalled(id) && leader_->IsAlive(leader_->followers().at(id)));
  });
}

// A transfer cannot work, since the successor would need our last entry.
void Core::Resign() {
  log::Warn("stepped down: entries do not reach a quorum", {{"term", term()}});
  for (const auto& [id, progress] : leader_->followers()) {
    outbox_.Send(id, {.kind = Kind::kResign, .term = term()});
  }
  StepDown();
}

bool Core::Follow(Id leader, const Message& message) {
  if (leader_) return false;
  polling_ = standing_ = false;
  SetLeader(leader);
  // A silence, such as a partition, is no proof that a contradicting leader has stayed in office.
  if (now_ - leader_heard_ > options_.election_timeout) contradicted_since_.reset();
  leader_heard_ = now_;
  RestartElectionTimer();
  leader_commit_ = std::max(leader_commit_, message.commit);
  Verified(matched_);
  return true;
}

void Core::SetLeader(Id leader) {
  if (leader == leader_id_) return;
  leader_id_ = leader;
  if (leader == 0) return;
  rounds_stood_ = 0;
  eager_until_ = {};
  read_retry_due_ = now_;
  log::Info(leader == self() ? "became leader" : "following a leader",
            {{"leader-id", log::Hex(leader)}, {"term", term()}});
}

void Core::OnLinkUp(Id peer) {
  if (leader_) return leader_->OnLinkUp(peer);
  if (peer == leader_id_) {
    read_retry_due_ = now_;
    reply_due_ = true;
  } else if (leader_id_ == 0 && options_.eager_start) {
    StartFastElection();
  }
}

void Core::OnStreamBroken(Id peer) {
  if (peer != leader_id_ || leader_) return;
  log::Info("lost the leader", {{"leader-id", log::Hex(peer)}, {"term", term()}});
  StartFastElection();
  SetLeader(0);
}

void Core::SetStalled(Id peer, bool stalled) {
  if (stalled) {
    stalled_.insert(peer);
  } else {
    stalled_.erase(peer);
  }
}

void Core::ForgetPeer(Id peer) {
  pre_votes_.erase(peer);
  votes_.erase(peer);
  if (leader_) leader_->ForgetPeer(peer);
  OnStreamBroken(peer);
}

bool Core::LearnCommit(Index index, Term term) {
  if (index < log_.snapshot_index()) return true;
  if (!log_.Matches(index, term)) return false;
  // A leader's commit index moves only by its own count, which keeps its followers in step with it.
  if (leader_) return true;
  log_.CommitTo(index);
  if (leader_id_ != 0) Verified(index);
  return true;
}

void Core::AdoptStore(Index index, Term term, const Membership& membership) {
  if (LearnCommit(index, term)) return;
  if (index <= log_.commit()) {
    failure_ = absl::DataLossError(
        absl::StrCat("the store and the log disagree about the term of committed entry ", index,
                     ": they belong to different members or clusters"));
    return;
  }
  if (term > this->term()) EnterTerm(term, 0);
  if (leader_ || standing_) StepDown();
  log_.Reset(index, term, membership);
  matched_ = leader_id_ == 0 ? 0 : index;
}

// ---- Elections ----

bool Core::HasRecentLeader() const {
  return leader_ || (leader_id_ != 0 && now_ - leader_heard_ < options_.election_timeout);
}

bool Core::IsUpToDate(const Message& request) const {
  return std::pair(request.log_term, request.index) >= std::pair(log_.last_term(), log_.last());
}

void Core::OnPreVote(Id from, const Message& message) {
  if (message.term > term()) OnStreamBroken(from);  // A leader that polls leads no longer.
  // While our vote is on its way to disk, the election that it belongs to may yet succeed.
  const bool voting = log_.vote() != 0 && !log_.vote_synced();
  if (message.term <= term() || HasRecentLeader() || voting || !IsUpToDate(message)) {
    return SendWithCommit(from, {.kind = Kind::kPreVoteReply, .term = term(), .flags = kRejected});
  }
  SendWithCommit(from, {.kind = Kind::kPreVoteReply, .term = message.term});
  // Of two members that poll at once, one gives way, or they would split the vote.
  const bool equal = message.log_term == log_.last_term() && message.index == log_.last();
  if (!equal || from < self()) polling_ = false;
  if (!polling_) election_due_ = std::max(election_due_, now_ + options_.heartbeat_interval / 2);
}

void Core::OnPreVoteReply(Id from, const Message& message) {
  if (message.Has(kRejected)) {
    if (message.term > term()) EnterTerm(message.term, 0);
  } else if (polling_ && message.term == term() + 1) {
    pre_votes_.insert(from);
  }
}

// Learners vote too: only the candidate's membership decides whose votes count, and ours may be
// older.
void Core::OnVote(Id from, const Message& message) {
  const bool free = log_.vote() == 0 && leader_id_ == 0;
  if (log_.vote() != from && !(free && IsUpToDate(message))) {
    return SendWithCommit(from, {.kind = Kind::kVoteReply, .term = term(), .flags = kRejected});
  }
  if (log_.vote() == 0) log_.SetVote(term(), from);
  vote_unsent_ = true;
  polling_ = false;
  eager_until_ = {};
  RestartElectionTimer();
}

void Core::OnTimeoutNow(Id from) {
  if ((health_ & kDeclinesToLead) != 0) return SendHeartbeatReply(from, 0);
  if (log_.membership().IsVoter(self())) BecomeCandidate(kTransfer);
}

void Core::RunElectionTimer() {
  if (vote_syncing_since_ && log_.vote_synced()) {
    vote_sync_time_ = now_ - *vote_syncing_since_;
    vote_syncing_since_.reset();
    RestartElectionTimer();
  }
  if (log_.membership().IsOnlyVoter(self()) && !standing_) BecomeCandidate(0);
  if (!log_.vote_synced() && !vote_syncing_since_) vote_syncing_since_ = now_;
  if (now_ < election_due_) return;

  SetLeader(0);
  if (vote_syncing_since_ || !log_.membership().IsVoter(self())) return RestartElectionTimer();
  if (health_ != 0 && !election_delayed_) {
    // Healthy members go first. It is only a delay, since ours may be the only electable log.
    election_delayed_ = true;
    const int timeouts = (health_ & kDiverged) != 0 ? kDivergedDelay : 1;
    election_due_ = now_ + timeouts * options_.election_timeout;
  } else if (options_.pre_vote || now_ < eager_until_ || !stalled_.empty()) {
    StartPreVote();
  } else {
    BecomeCandidate(0);
  }
}

void Core::RestartElectionTimer() {
  const bool eager = now_ < eager_until_;
  Duration wait = eager ? options_.heartbeat_interval / 2 : options_.election_timeout;
  if (standing_ && !polling_) {
    // The voters' disks are likely to be as slow as ours.
    wait = wait * (1 << std::clamp(rounds_stood_ - 1, 0, kBackOffStepsMax)) + 2 * vote_sync_time_;
  }
  election_due_ = now_ + wait + RandomUpTo(wait);
  election_delayed_ = false;
}

// Polls soon and often for a while, in turn with the other voters. A poll disturbs nobody.
void Core::StartFastElection() {
  eager_until_ = now_ + options_.election_timeout;
  if (standing_ || (election_delayed_ && (health_ & kDiverged) != 0)) return;
  const Duration stagger = options_.heartbeat_interval / kStaggersPerHeartbeat;
  const auto rank = static_cast<int>(
      log_.membership().CountVoters([&](Id id) { return id < self() && id != leader_id_; }));
  election_due_ = std::min(election_due_, now_ + stagger * rank + RandomUpTo(stagger / 4));
}

void Core::StartPreVote() {
  polling_ = true;
  pre_votes_ = {self()};
  RestartElectionTimer();
  AskMembers(Kind::kPreVote, term() + 1, 0);
}

void Core::BecomeCandidate(uint64_t flags) {
  EnterTerm(term() + 1, self());
  log::Info("standing for election", {{"term", term()}});
  standing_ = vote_unsent_ = true;
  vote_flags_ = flags;
  votes_ = {self()};
  if (!vote_syncing_since_) vote_syncing_since_ = now_;
  ++rounds_stood_;
  RestartElectionTimer();
}

void Core::CountVotes() {
  const Membership& membership = log_.membership();
  if (!membership.IsVoter(self())) return;
  if (standing_ && log_.vote_synced() &&
      membership.HasQuorum([&](Id id) { return votes_.contains(id); })) {
    polling_ = standing_ = vote_unsent_ = false;
    SetLeader(self());
    leader_.emplace(options_, now_, log_, outbox_);
  } else if (polling_ && membership.HasQuorum(
                             [&](Id id) { return pre_votes_.contains(id) && !IsStalled(id); })) {
    BecomeCandidate(0);
  }
}

// Learners are asked too, though their answers do not count. One of them may be the last to know
// that the removal of a voter is committed, and it never speaks unasked.
void Core::AskMembers(Kind kind, Term term, uint64_t flags) {
  for (const logpb::Member& member : log_.membership().proto().members()) {
    const Id id = member.id();
    if (id == self()) continue;
    SendWithCommit(id, {.kind = kind,
                        .term = term,
                        .index = log_.last(),
                        .log_term = log_.last_term(),
                        .flags = flags});
  }
}

// Names the membership in force rather than the last commit, which a lagging log is less likely to
// hold.
void Core::SendWithCommit(Id to, Message message) {
  message.commit = log_.membership_index();
  message.hint = log_.TermAt(message.commit);
  outbox_.Send(to, message);
}

Duration Core::RandomUpTo(Duration limit) {
  return Duration(static_cast<int64_t>(random_() % (static_cast<uint64_t>(limit.count()) + 1)));
}

// ---- Following ----

void Core::OnAppend(Id from, const Message& message) {
  if (Contradicts(message, message.index, message.log_term)) return;
  if (message.index >= log_.snapshot_index() && !log_.Matches(message.index, message.log_term)) {
    const Index hint = log_.LastPossibleMatch(message.index, message.log_term);
    return outbox_.Send(from, {.kind = Kind::kAppendReply,
                               .term = term(),
                               .index = message.index,
                               .log_term = log_.TermAt(hint),
                               .hint = hint,
                               .flags = kRejected});
  }
  if (message.Has(kWantsReply)) reply_due_ = true;
  if (!AppendEntries(message)) {
    log::Debug("ignored entries that are malformed",
               {{"member-id", log::Hex(from)}, {"index", message.index}});
  }
}

bool Core::AppendEntries(const Message& message) {
  Index index = message.index;
  Verified(std::max(index, log_.snapshot_index()));  // Every leader holds what is committed.
  Entry entry;
  for (std::string_view rest = message.data; !rest.empty() && log_.HasRoom();) {
    if (!TakeEntry(rest, entry) || entry.term > message.term) return false;
    if (Contradicts(message, ++index, entry.term)) break;
    if (index <= log_.snapshot_index()) continue;
    if (!log_.Matches(index, entry.term)) {
      if (index <= std::max(log_.commit(), matched_) || entry.term < log_.TermAt(index - 1) ||
          (entry.kind == EntryKind::kMembership && !Membership::ParseChange(entry.payload))) {
        return false;
      }
      if (index <= log_.last()) log_.TruncateFrom(index);
      log_.Append(entry);
    }
    Verified(index);
  }
  return true;
}

// In a sound cluster only a deposed leader can contradict a committed entry, when we have learnt of
// a later leader's commit but not of its term (Raft thesis, figure 3.7). A deposed leader cannot
// commit its own entry, and soon steps down. Any other contradiction means that writes were lost.
bool Core::Contradicts(const Message& message, Index index, Term term) {
  if (index > log_.commit()) return false;
  const Term ours = log_.TermAt(std::max(index, log_.snapshot_index()));
  if (index < log_.snapshot_index() ? term <= ours : term == ours) return false;
  if (!contradicted_since_) contradicted_since_ = now_;
  if (index <= leader_commit_ ||
      now_ - *contradicted_since_ >= kContradictionPatience * options_.election_timeout) {
    failure_ = absl::DataLossError(absl::StrCat(
        "the leader ", log::Hex(leader_id_), " of term ", message.term, " contradicts entry ",
        index, ", which member ", log::Hex(self()),
        " holds as committed: members that lost their data ",
        "have elected it. Keep this data directory, which may hold the only copy of acknowledged ",
        "writes. To go on from it, stop the others and start it with --force-new-cluster. To give ",
        "it up: ", kHowToReplace));
  }
  return true;
}

void Core::OnHeartbeat(Id from, const Message& message) {
  if (const Index held = std::min(message.index, message.commit); held > log_.last()) {
    failure_ = LostEntriesError(self(), held, log_.last());
    return;
  }
  if (log_.Matches(message.index, message.log_term)) Verified(message.index);
  SendHeartbeatReply(from, message.id);
}

void Core::Verified(Index index) {
  matched_ = std::max(matched_, index);
  log_.CommitTo(std::min(leader_commit_, matched_));
}

Index Core::Acknowledgeable() const {
  return log_.vote_synced() ? std::min(matched_, log_.synced()) : 0;
}

// This needs no sync: it only says that we have not voted in a later term.
void Core::SendHeartbeatReply(Id to, uint64_t round) {
  outbox_.Send(to, {.kind = Kind::kHeartbeatReply,
                    .term = term(),
                    .index = Acknowledgeable(),
                    .hint = matched_,
                    .id = round,
                    .flags = health_});
}

void Core::SendAcknowledgement() {
  const Index index = Acknowledgeable();
  if (leader_id_ == 0 || (index <= acknowledged_ && !reply_due_)) return;
  acknowledged_ = index;
  reply_due_ = false;
  outbox_.Send(leader_id_, {.kind = Kind::kAppendReply,
                            .term = term(),
                            .index = index,
                            .hint = matched_,
                            .flags = watched_ ? 0 : kUnwatched});
}

// The others may not know that our removal is committed, and would wait for our vote for ever.
void Core::SendFarewells() {
  if (now_ < farewell_due_ || !log_.membership().WasRemoved(self())) return;
  farewell_due_ = now_ + options_.heartbeat_interval;
  for (const logpb::Member& member : log_.membership().proto().members()) {
    SendWithCommit(member.id(), {.kind = Kind::kFarewell});
  }
}

// ---- Reads ----

uint64_t Core::RequestRead() {
  read_wanted_ = true;
  return read_sent_ + 1;
}

void Core::Grant(const ReadGrant& grant) {
  if (grant.id > read_grant_.id && grant.id <= read_sent_) read_grant_ = grant;
}

// One request is out at a time, and the reads that arrive meanwhile share the next.
void Core::SendReadRequest() {
  const bool outstanding = read_grant_.id < read_sent_;
  if (leader_id_ == 0 || (outstanding ? now_ < read_retry_due_ : !read_wanted_)) return;
  ++read_sent_;
  read_wanted_ = false;
  read_retry_due_ = now_ + options_.heartbeat_interval;
  if (leader_) return leader_->RequestRead(self(), read_sent_);
  outbox_.Send(leader_id_, {.kind = Kind::kReadIndex, .term = term(), .id = read_sent_});
}

}  // namespace bulkhead::raft
