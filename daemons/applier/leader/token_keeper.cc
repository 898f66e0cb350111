#include "daemons/applier/leader/token_keeper.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "proto/etcd/log_entry.pb.h"

namespace bulkhead::applier {
namespace {

constexpr Duration kSweepPause = std::chrono::seconds(1);
// Time for the report of a last-moment use to reach the leader.
constexpr Duration kGrace = std::chrono::seconds(1);
constexpr int kUntrustedPerNote = 8192;
// Reported uses beyond this are noted at once.
constexpr size_t kReportedMax = 4 * Tokens::kTokensMax;

}  // namespace

TokenKeeper::TokenKeeper(Host& host, const Config& config, const Store& store, const Tokens& tokens,
                         const RaftLink& raft)
    : host_(host),
      ttl_(config.auth_token_ttl > Duration::zero() ? config.auth_token_ttl
                                                    : Config().auth_token_ttl),
      store_(store),
      tokens_(tokens),
      raft_(raft) {}

void TokenKeeper::OnUsed(uint64_t index, bool report) {
  if (!tokens_.all().contains(index)) return;
  Use& use = uses_[index];
  use.at = host_.Now();
  use.is_seen = true;
  if (!report || raft_.leading() || use.report == report_number_) return;
  if (static_cast<size_t>(report_.indexes_size()) >= Tokens::kTokensMax) return;
  use.report = report_number_;
  report_.add_indexes(index);
}

logpb::TokenList TokenKeeper::TakeReport() {
  ++report_number_;
  return std::exchange(report_, {});
}

void TokenKeeper::OnReport(const logpb::TokenList& report) {
  reported_.insert(reported_.end(), report.indexes().begin(), report.indexes().end());
  if (reported_.size() > kReportedMax) NoteReported(reported_.size() - kReportedMax);
}

void TokenKeeper::NoteReported(size_t count) {
  for (; count > 0 && !reported_.empty(); --count) {
    OnUsed(reported_.back(), /*report=*/false);
    reported_.pop_back();
  }
}

bool TokenKeeper::IsOverdue(uint64_t index) const {
  if (index != 0 && index <= untrusted_up_to()) return true;
  if (raft_.role.leader != 0 && raft_.role.etcd_minor == 0) return false;
  const auto found = uses_.find(index);
  // An etcd leader expires no token, so one from before this process may be of any age.
  if (raft_.role.etcd_minor != 0 && index != 0 && (found == uses_.end() || !found->second.is_seen))
    return true;
  return found != uses_.end() && host_.Now() - found->second.at > ttl_;
}

TimePoint TokenKeeper::Tick(TimePoint now, bool leading) {
  leading_since_ = leading ? std::min(leading_since_, now) : TimePoint::max();
  // This member may lack tokens that the leader holds, so each leader is told even if it has none.
  if (untrusted_up_to() != 0 && raft_.role.leader != 0 && reported_term_ != raft_.role.term)
    ReportUntrusted();
  const TimePoint next_turn = now + Duration(1);
  // The sweep waits, since it could expire a token whose use is among these.
  NoteReported(kSlice);
  if (!reported_.empty()) return next_turn;
  if (uses_.empty() && tokens_.all().empty()) {
    sweep_from_.reset();
    return TimePoint::max();
  }
  if (!sweep_from_ && now >= next_sweep_) {
    if (HoldsUntrusted() && raft_.role.leader != 0) ReportUntrusted();
    next_sweep_ = now + kSweepPause;
    sweep_from_ = 0;
  }
  if (sweep_from_) SweepSlice(now);
  return sweep_from_ ? next_turn : std::max(next_turn, next_sweep_);
}

bool TokenKeeper::HoldsUntrusted() const {
  return !tokens_.all().empty() && tokens_.all().begin()->first <= untrusted_up_to();
}

void TokenKeeper::ReportUntrusted() {
  reported_term_ = raft_.role.term;
  notepb::Note note;
  notepb::UntrustedTokens& untrusted = *note.mutable_untrusted_tokens();
  untrusted.set_last_index(untrusted_up_to());
  if (raft_.leading()) return OnNote(note);
  for (const auto& [index, token] : tokens_.all()) {
    if (index > untrusted_up_to() || untrusted.indexes_size() == kUntrustedPerNote) break;
    untrusted.add_indexes(index);
  }
  raft_.SendNote(raft_.role.leader, note);
}

void TokenKeeper::OnNote(const notepb::Note& note) {
  if (!note.has_untrusted_tokens() || !raft_.leading()) return;
  const notepb::UntrustedTokens& untrusted = note.untrusted_tokens();
  logpb::TokenList ended;
  *ended.mutable_indexes() = untrusted.indexes();
  size_t seen = 0;
  for (const auto& [index, token] : tokens_.all()) {
    if (index > untrusted.last_index()) break;
    if (++seen > kSlice) {
      // A sweep ends the rest.
      if (untrusted.last_index() > distrusted_up_to_) next_sweep_ = TimePoint::min();
      distrusted_up_to_ = std::max(distrusted_up_to_, untrusted.last_index());
      break;
    }
    ended.add_indexes(index);
  }
  Expire(ended);
}

void TokenKeeper::Expire(const logpb::TokenList& tokens) const {
  if (!tokens.indexes().empty())
    raft_.Propose(etcdserverpb::InternalRaftRequest::kTokenExpiryFieldNumber, tokens);
}

// Walks the tokens and their uses side by side, since either may have an index that the other
// lacks.
void TokenKeeper::SweepSlice(TimePoint now) {
  const auto end = tokens_.all().end();
  auto token = tokens_.all().lower_bound(*sweep_from_);
  auto use = uses_.lower_bound(*sweep_from_);
  logpb::TokenList expired;
  for (size_t seen = 0; seen < kSlice && (token != end || use != uses_.end()); ++seen) {
    if (token == end || (use != uses_.end() && use->first < token->first)) {
      sweep_from_ = use->first + 1;
      use = uses_.erase(use);
      continue;
    }
    const uint64_t index = (token++)->first;
    sweep_from_ = index + 1;
    // Uses before we started, or reported to an earlier leader, are unknown: count from then.
    use = uses_.try_emplace(use, index, Use{.at = now});
    const TimePoint since = std::max((use++)->second.at, leading_since_);
    const bool is_idle = since < now && now - since - kGrace > ttl_;
    if (is_idle || (index <= distrusted_up_to_ && raft_.leading())) expired.add_indexes(index);
  }
  if (token == end && use == uses_.end()) sweep_from_.reset();
  Expire(expired);
}

}  // namespace bulkhead::applier
