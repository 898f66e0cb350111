#include "daemons/applier/divergence/digest_check.h"

#include <algorithm>
#include <utility>

#include "proto/etcd/log_entry.pb.h"
#include "shared/base/log.h"

namespace bulkhead::applier {
namespace {

// One split round raises no alarm, because a member that could break the tie may only have missed a
// question.
constexpr int kSplitRoundsMax = 2;

}  // namespace

void DigestCheck::OnNote(uint64_t from, const notepb::Note& note) {
  if (note.has_digest_answer()) {
    const notepb::Digest& digest = note.digest_answer().digest();
    if (round_ && digest.index() == round_->own.index() && cluster_.IsMember(from))
      round_->answers[from] = digest;
  } else if (note.has_mend_question()) {
    if (round_ && cluster_.IsMember(from)) menders_[from] = note.mend_question().token();
  } else if (note.has_digest_question()) {
    const notepb::DigestQuestion& question = note.digest_question();
    // Keep the older majority digest, or a member that always lags would never reach any to
    // compare.
    if (question.has_majority() && !majority_) majority_ = question.majority();
    requester_ = from;
    asked_index_ = question.index();
    OnApplied();
  }
}

void DigestCheck::OnApplied() {
  const uint64_t applied = store_.progress().applied_index;
  if (majority_ && majority_->index() <= applied) {
    keeper_.CompareWithMajority(*majority_);
    majority_.reset();
  }
  if (requester_ == 0 || asked_index_ > applied) return;
  const uint64_t requester = std::exchange(requester_, 0);
  notepb::Note note;
  notepb::Digest& answer = *note.mutable_digest_answer()->mutable_digest();
  answer.set_index(asked_index_);
  if (!keeper_.needs_start()) {
    const std::optional<notepb::Digest> digest = keeper_.At(asked_index_);
    if (!digest) return;
    answer = *digest;
  }
  raft_.SendNote(requester, note);
}

TimePoint DigestCheck::Tick(TimePoint now, bool leading) {
  if (!leading || !cluster_.IsMember(raft_.role.member_id)) {
    round_.reset();
    menders_.clear();
    next_round_ = TimePoint::min();
    split_rounds_ = 0;
    return TimePoint::max();
  }
  if (now < next_round_) return next_round_;
  const std::optional<notepb::Digest> majority = round_ ? Conclude(*round_) : std::nullopt;
  if (majority) keeper_.CompareWithMajority(*majority);
  if (keeper_.needs_start() || (round_ && NeedsStart(*round_))) {
    logpb::Barrier start;
    start.set_digest_scheme(kDigestScheme);
    raft_.Propose(etcdserverpb::InternalRaftRequest::kBarrierFieldNumber, start);
  }
  Ask(majority);
  return next_round_ = now + kRoundTime;
}

std::optional<notepb::Digest> DigestCheck::Conclude(Round& round) {
  const uint64_t index = round.own.index();
  if (round.own.start_index() == 0) return std::nullopt;
  round.answers[raft_.role.member_id] = round.own;
  const logpb::Membership& membership = cluster_.membership();
  const bool is_only_voter = MajorityAnswer({{raft_.role.member_id, 0}}, membership).has_value();
  Answers values;
  Answers start_hashes;
  // A member that is getting a digest, or is still computing its start hash, may yet break a tie.
  bool awaits_digest = round.own.start_index() != store_.progress().digest.start_index;
  for (const auto& [member, digest] : round.answers) {
    if (digest.diverged() && !is_only_voter) continue;
    if (digest.start_index() != round.own.start_index()) {
      awaits_digest = true;
      continue;
    }
    values[member] = digest.value();
    if (digest.start_hash() != 0) start_hashes[member] = digest.start_hash();
  }
  const auto is_split = [&](const Answers& answers) {
    return !awaits_digest && answers.size() == values.size() &&
           FindDivergent(answers, membership) == std::vector<uint64_t>{0};
  };
  if (is_split(values) || is_split(start_hashes)) {
    OnSplit(index, /*all_answered=*/std::ssize(round.answers) >= membership.members_size());
  } else {
    split_rounds_ = 0;
  }
  AnswerMenders(round, values, start_hashes);
  const std::optional<uint64_t> value = MajorityAnswer(values, membership);
  if (!value) return std::nullopt;
  notepb::Digest majority = round.own;
  majority.set_value(*value);
  majority.set_start_hash(MajorityAnswer(start_hashes, membership).value_or(0));
  return majority;
}

// The majority must include this member, whose store is the one that would be sent.
void DigestCheck::AnswerMenders(const Round& round, const Answers& values,
                                const Answers& start_hashes) const {
  for (const auto& [mender, token] : round.menders) {
    const auto agree_without = [this, mender = mender](Answers answers) {
      answers.erase(mender);
      const auto own = answers.find(raft_.role.member_id);
      return own != answers.end() && MajorityAnswer(answers, cluster_.membership()) == own->second;
    };
    if (!agree_without(values) || !agree_without(start_hashes)) continue;
    notepb::Note note;
    note.mutable_mend_answer()->set_token(token);
    raft_.SendNote(mender, note);
  }
}

void DigestCheck::OnSplit(uint64_t index, bool all_answered) {
  // etcd's members have no digest, but will break the tie once they have been swapped.
  if (raft_.role.etcd_minor != 0 && !all_answered) {
    if (++split_rounds_ == kSplitRoundsMax) {
      log::Error(
          "the members that run Bulkhead have different data, and no majority can judge",
          {{"applied-index", index},
           {"remedy", "compare `endpoint hashkv --cluster`, and replace the member that differs"}});
    }
    return;
  }
  if (++split_rounds_ < kSplitRoundsMax || cluster_.HasAlarm(etcdserverpb::CORRUPT)) return;
  log::Error("found data inconsistency between members",
             {{"check", "digest"}, {"applied-index", index}, {"member-id", log::Hex(0)}});
  if (cluster_.CanRaiseCorrupt()) raft_.SetCorruptAlarm(0, true);
}

// Whether some member's digest starts at another entry, so that all must start afresh. A round from
// before the latest start does not count, since that start has already aligned them.
bool DigestCheck::NeedsStart(const Round& round) const {
  const uint64_t start_index = store_.progress().digest.start_index;
  return round.own.start_index() == start_index &&
         std::ranges::any_of(round.answers, [&](const auto& answer) {
           return answer.second.start_index() != start_index;
         });
}

void DigestCheck::Ask(const std::optional<notepb::Digest>& majority) {
  const uint64_t index = store_.progress().applied_index;
  round_ = Round{.own = keeper_.At(index).value_or(notepb::Digest())};
  round_->own.set_index(index);
  round_->menders = std::exchange(menders_, {});
  notepb::Note note;
  note.mutable_digest_question()->set_index(index);
  if (majority) *note.mutable_digest_question()->mutable_majority() = *majority;
  for (const logpb::Member& member : cluster_.membership().members()) {
    if (member.id() != raft_.role.member_id) raft_.SendNote(member.id(), note);
  }
}

}  // namespace bulkhead::applier
