#include "tests/sim/checker.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace bulkhead::sim {

void Checker::Expect(bool condition, const char* promise, uint64_t subject) {
  if (!condition && violation_.empty()) violation_ = absl::StrCat(promise, " (", subject, ")");
}

void Checker::OnLeader(Id id, const raft::Log& log) {
  const auto [leader, is_new] = leaders_.emplace(log.term(), id);
  Expect(leader->second == id, "a term has one leader", log.term());
  if (!is_new) return;
  for (Index index = log.mark() + 1; index <= history_.size(); ++index) {
    const Committed& committed = history_[index - 1];
    Expect(committed.by_term > log.term() || log.Matches(index, committed.entry.term),
           "a leader holds every entry committed before its term", index);
  }
}

void Checker::OnWritten(Index index, const StoredEntry& entry, Term previous_term) {
  const std::pair summary(std::hash<std::string>()(entry.payload), previous_term);
  Expect(written_.emplace(std::pair(index, entry.term), summary).first->second == summary,
         "logs that share an entry agree up to it", index);
}

void Checker::OnApplied(Index index, const StoredEntry& entry, Term term) {
  if (index <= history_.size()) {
    return Expect(history_[index - 1].entry == entry, "all apply the same entry", index);
  }
  Expect(index == history_.size() + 1, "entries are applied in order", index);
  history_.push_back({entry, term});
  OnCommitted(entry);
}

void Checker::OnCommitted(const StoredEntry& entry) {
  if (entry.kind == ipc::EntryKind::kNormal) {
    if (!entry.payload.empty()) CheckProposal(std::stoull(entry.payload), entry.term);
    return;
  }
  logpb::MembershipChange change;
  Expect(change.ParseFromString(entry.payload), "a change of membership is well formed");
  if (change.kind() != logpb::MembershipChange::FOUND) {
    CheckProposal(change.origin().request(), entry.term);
    const raft::Roster before(membership_);
    const raft::Roster after(change.result());
    std::vector<Id> changed;
    std::set_symmetric_difference(before.voters().begin(), before.voters().end(),
                                  after.voters().begin(), after.voters().end(),
                                  std::back_inserter(changed));
    Expect(changed.empty() || changed == std::vector{change.member_id()},
           "a change moves only the voter that it names", history_.size());
  }
  membership_ = change.result();
}

void Checker::CheckProposal(uint64_t request, Term term) {
  Expect(proposed_in_[request] == term, "a proposal lands only in its own term", request);
  Expect(!refused_.contains(request), "a refused proposal is not applied", request);
  Expect(applied_at_.emplace(request, history_.size()).second, "a proposal is applied once",
         request);
}

std::string Checker::NewProposal(uint64_t request, Term term, size_t padding) {
  proposed_in_[request] = term;
  return std::to_string(request).append(padding, ' ');
}

void Checker::OnRefused(uint64_t request) {
  Expect(!WasApplied(request), "an applied proposal is not refused", request);
  refused_.insert(request);
}

void Checker::OnReadServed(uint64_t request, Index applied) {
  Expect(applied >= read_floors_.at(request), "no read is stale", request);
  served_.insert(request);
}

}  // namespace bulkhead::sim
