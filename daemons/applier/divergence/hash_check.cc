#include "daemons/applier/divergence/hash_check.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "proto/etcd/log_entry.pb.h"
#include "shared/base/log.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;
using notepb::HashAnswer;

// Set in place of a hash for a member that is at another revision, so that its answer equals no
// real hash.
constexpr uint64_t kNoHash = uint64_t{1} << 63;

TimePoint After(TimePoint now, Duration interval) {
  return interval > Duration::zero() ? now + interval : TimePoint::max();
}

}  // namespace

HashCheck::HashCheck(Host& host, const Config& config, uint64_t session, const RaftLink& raft,
                     StateMachine& state, const Compactor& compactor, DigestKeeper& digest)
    : host_(host),
      config_(config),
      raft_(raft),
      state_(state),
      compactor_(compactor),
      digest_(digest),
      token_(session),
      initial_pending_(config.initial_corrupt_check && !config.member_was_ready),
      periodic_due_(After(host.Now(), config.corrupt_check_time)),
      compaction_due_(config.compact_hash_check ? After(host.Now(), config.compact_hash_check_time)
                                                : TimePoint::max()) {}

TimePoint HashCheck::Tick(TimePoint now, bool replayed, bool leading) {
  if (!round_ && initial_pending_) {
    if (!replayed) return TimePoint::max();
    Begin(Kind::kInitial, now);
  }
  if (round_) {
    const TimePoint next = Advance(now);
    if (round_) return next;
  }
  if (!leading || digest_.diverged()) return TimePoint::max();
  const KvHash* compaction = compactor_.NewestHash();
  const bool unchecked = compaction != nullptr && compaction->revision > checked_compaction_;
  if (unchecked && now >= compaction_due_) {
    compaction_due_ = After(now, config_.compact_hash_check_time);
    Begin(Kind::kCompaction, now);
  } else if (now >= periodic_due_) {
    periodic_due_ = After(now, config_.corrupt_check_time);
    Begin(Kind::kPeriodic, now);
  }
  return round_ ? now : std::min(periodic_due_, unchecked ? compaction_due_ : TimePoint::max());
}

void HashCheck::Begin(Kind kind, TimePoint now) {
  round_ = std::make_unique<Round>();
  Round& round = *round_;
  round.kind = kind;
  round.question.set_token(++token_);
  // A start must not wait long for a member that is down.
  const Duration patience =
      kind == Kind::kInitial ? config_.election_timeout : config_.RequestTimeout();
  const Progress& progress = state_.store().progress();
  if (progress.revision == 1) return;  // There is nothing to compare.
  for (const logpb::Member& member : state_.cluster().membership().members()) {
    if (member.id() != raft_.role.member_id) round.waits_for[member.id()] = now + patience;
  }
  if (kind == Kind::kCompaction) {
    const KvHash& own = *compactor_.NewestHash();
    round.question.set_revision(own.revision);
    round.question.set_compact_revision(own.compact_revision);
    round.hashes[raft_.role.member_id] = own.hash;
    round.has_variants = own.has_variants;
  } else if (!round.waits_for.empty()) {
    round.question.set_revision(progress.revision);
    round.question.set_compact_revision(progress.compact_revision);
    round.question.set_index(progress.applied_index);
    round.own.emplace(host_, state_.store(), progress.revision);
  }
}

TimePoint HashCheck::Advance(TimePoint now) {
  Round& round = *round_;
  if (std::erase_if(round.waits_for, [&](const auto& each) { return each.second <= now; }) != 0) {
    round.all_answered = false;
  }
  if (round.waits_for.empty()) {
    // Our own hash matters only if there is another to compare it with.
    if (round.own && !round.hashes.empty()) {
      const KvHash* const own = round.own->result();
      if (own == nullptr) return TimePoint::max();
      round.hashes[raft_.role.member_id] = own->hash;
      round.has_variants = own->has_variants;
    }
    if (round.has_variants) {
      for (const uint64_t member : round.etcds) round.hashes.erase(member);
    }
    Conclude();
    round_.reset();
    return TimePoint::max();
  }
  if (now >= round.ask_at) {
    notepb::Note note;
    *note.mutable_hash_question() = round.question;
    for (const auto& [member, until] : round.waits_for) raft_.SendNote(member, note);
    round.ask_at = now + config_.heartbeat_interval;
  }
  return round.ask_at;
}

void HashCheck::Conclude() {
  const Round& round = *round_;
  const logpb::Membership& membership = state_.cluster().membership();
  const int64_t revision = round.question.revision();
  const char* name = round.kind == Kind::kInitial    ? "initial"
                     : round.kind == Kind::kPeriodic ? "periodic"
                                                     : "compaction";
  const std::vector<uint64_t> divergent = FindDivergent(round.hashes, membership);
  if (divergent.empty() && (round.hashes.size() > 1 || round.kind == Kind::kInitial)) {
    log::Info("hash check passed", {{"check", name},
                                    {"revision", revision},
                                    {"members-compared", round.hashes.size()},
                                    {"members", membership.members_size()}});
  }
  for (const uint64_t member : divergent) {
    log::Error("found data inconsistency between members",
               {{"check", name}, {"revision", revision}, {"member-id", log::Hex(member)}});
    if (round.kind != Kind::kInitial) {
      ReportMismatch(member);
    } else if (member == 0 || member == raft_.role.member_id) {
      host_.Fail(absl::DataLossError(absl::StrCat(
          log::Hex(raft_.role.member_id), " found data inconsistency with peers at revision ",
          revision,
          ": compare `bulkheadctl hashkv` on each member, and rebuild the store that differs")));
    }
  }
  if (round.kind == Kind::kInitial) initial_pending_ = false;
  // A proposal can be lost, so a difference is looked at again until its alarm has been applied.
  const bool settled =
      divergent.empty() ? round.all_answered : state_.cluster().HasAlarm(pb::CORRUPT);
  if (round.kind == Kind::kCompaction && settled) checked_compaction_ = revision;
}

void HashCheck::ReportMismatch(uint64_t member) {
  if (state_.cluster().CanRaiseCorrupt()) raft_.SetCorruptAlarm(member, true);
  notepb::Note note;
  note.mutable_hash_mismatch();
  if (member == raft_.role.member_id) {
    OnNote(member, note);
  } else if (member != 0) {
    raft_.SendNote(member, note);
  }
}

void HashCheck::OnNote(uint64_t from, const notepb::Note& note) {
  if (note.has_hash_mismatch()) digest_.MarkDiverged("the hash of its history differs");
  if (note.has_hash_answer()) OnAnswer(from, note.hash_answer());
  if (!note.has_hash_question()) return;
  notepb::Note reply;
  HashAnswer& answer = *reply.mutable_hash_answer();
  uint32_t hash = 0;
  answer.set_token(note.hash_question().token());
  answer.set_result(Answer(from, note.hash_question(), hash));
  answer.set_hash(hash);
  raft_.SendNote(from, reply);
}

void HashCheck::OnAnswer(uint64_t from, const HashAnswer& answer) {
  if (!round_ || answer.token() != round_->question.token()) return;
  const auto waiting = round_->waits_for.find(from);
  if (waiting == round_->waits_for.end() || answer.result() == HashAnswer::BEHIND) return;
  if (answer.result() == HashAnswer::WORKING) {
    waiting->second = host_.Now() + config_.RequestTimeout();
    return;
  }
  round_->waits_for.erase(waiting);
  if (answer.is_etcds()) round_->etcds.push_back(from);
  if (answer.result() == HashAnswer::HASHED) round_->hashes[from] = answer.hash();
  if (answer.result() == HashAnswer::OTHER_REVISION) round_->hashes[from] = kNoHash | answer.hash();
}

HashAnswer::Result HashCheck::Answer(uint64_t from, const notepb::HashQuestion& question,
                                     uint32_t& hash) {
  const Progress& progress = state_.store().progress();
  // This member is already out of service, and an alarm would stop the others too.
  if (digest_.diverged()) return HashAnswer::CANNOT_COMPARE;
  if (question.index() == 0) {
    if (progress.compact_revision < question.revision()) return HashAnswer::BEHIND;
    if (!compactor_.KeepsHash(question.revision())) return HashAnswer::CANNOT_COMPARE;
    const KvHash* kept = compactor_.FindHash(question.revision());
    if (kept == nullptr) return HashAnswer::WORKING;
    hash = kept->hash;
    return kept->compact_revision == question.compact_revision() ? HashAnswer::HASHED
                                                                 : HashAnswer::CANNOT_COMPARE;
  }
  std::erase_if(tasks_, [&](const auto& each) { return !state_.cluster().IsMember(each.first); });
  Task& task = tasks_[from];
  if (task.token != question.token()) {
    if (progress.applied_index < question.index()) return HashAnswer::BEHIND;
    if (progress.revision < question.revision() ||
        (progress.applied_index == question.index() && progress.revision != question.revision())) {
      hash = static_cast<uint32_t>(progress.revision);
      return HashAnswer::OTHER_REVISION;
    }
    if (progress.compact_revision != question.compact_revision() ||
        question.revision() < progress.compact_revision || !state_.cluster().IsMember(from)) {
      return HashAnswer::CANNOT_COMPARE;
    }
    task.token = question.token();
    task.hash.emplace(host_, state_.store(), question.revision());
  }
  if (!task.hash || task.hash->result() == nullptr) return HashAnswer::WORKING;
  hash = task.hash->result()->hash;
  return HashAnswer::HASHED;
}

}  // namespace bulkhead::applier
