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
  if (!report || raft_.leading() || use.unreported) return;
  if (static_cast<size_t>(report_.indexes_size()) >= Tokens::kTokensMax) return;
  use.unreported = true;
  report_.add_indexes(index);
}

logpb::TokenList TokenKeeper::TakeReport() {
  for (const uint64_t index : report_.indexes()) {
    if (const auto found = uses_.find(index); found != uses_.end())
      found->second.unreported = false;
  }
  return std::exchange(report_, {});
}

void TokenKeeper::OnReport(const logpb::TokenList& report) {
  for (const uint64_t index : report.indexes()) OnUsed(index, /*report=*/false);
}

bool TokenKeeper::IsOverdue(uint64_t index) const {
  if (index != 0 && index <= untrusted_up_to()) return true;
  if (raft_.role.leader != 0) return false;
  const auto found = uses_.find(index);
  return found != uses_.end() && host_.Now() - found->second.at > ttl_;
}

TimePoint TokenKeeper::Tick(TimePoint now, bool leading) {
  leading_since_ = leading ? std::min(leading_since_, now) : TimePoint::max();
  // This member may lack tokens that the leader holds, so each leader is told even if it has none.
  if (untrusted_up_to() != 0 && raft_.role.leader != 0 && reported_term_ != raft_.role.term)
    ReportUntrusted();
  if (uses_.empty() && tokens_.all().empty()) return TimePoint::max();
  if (now >= next_sweep_) Sweep(now);
  return next_sweep_;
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
  logpb::TokenList ended;
  *ended.mutable_indexes() = note.untrusted_tokens().indexes();
  for (const auto& [index, token] : tokens_.all()) {
    if (index > note.untrusted_tokens().last_index()) break;
    ended.add_indexes(index);
  }
  Expire(ended);
}

void TokenKeeper::Expire(const logpb::TokenList& tokens) const {
  if (!tokens.indexes().empty())
    raft_.Propose(etcdserverpb::InternalRaftRequest::kTokenExpiryFieldNumber, tokens);
}

void TokenKeeper::Sweep(TimePoint now) {
  next_sweep_ = now + kSweepPause;
  if (HoldsUntrusted() && raft_.role.leader != 0) ReportUntrusted();
  absl::erase_if(uses_, [this](const auto& use) { return !tokens_.all().contains(use.first); });
  logpb::TokenList expired;
  for (const auto& [index, token] : tokens_.all()) {
    // Uses before we started, or reported to an earlier leader, are unknown: count from then.
    const TimePoint used = uses_.try_emplace(index, Use{.at = now}).first->second.at;
    const TimePoint since = std::max(used, leading_since_);
    if (since < now && now - since - kGrace > ttl_) expired.add_indexes(index);
  }
  Expire(expired);
}

}  // namespace bulkhead::applier
