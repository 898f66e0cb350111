#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "daemons/raft/log.h"

namespace bulkhead::sim {

using raft::Id;
using raft::Index;
using raft::Term;

struct StoredEntry {
  bool operator==(const StoredEntry&) const = default;

  Term term = 0;
  ipc::EntryKind kind{};
  std::string payload;
};

// Sees all that every member writes, applies and answers, and notes the first breach of safety.
class Checker {
 public:
  // Empty while all is well.
  const std::string& violation() const { return violation_; }
  void Expect(bool condition, const char* promise, uint64_t subject = 0);

  // Election safety and leader completeness.
  void OnLeader(Id id, const raft::Log& log);
  // Log matching.
  void OnWritten(Index index, const StoredEntry& entry, Term previous_term);
  // State-machine safety and the contract of Propose. `term` is that of the applier's member.
  void OnApplied(Index index, const StoredEntry& entry, Term term);

  // Returns a payload that names a new request, `padding` bytes longer than it need be.
  std::string NewProposal(uint64_t request, Term term, size_t padding);
  void OnRefused(uint64_t request);
  bool WasApplied(uint64_t request) const { return applied_at_.contains(request); }

  // A read must see all that anyone had applied when it began.
  void OnReadBegun(uint64_t request) { read_floors_[request] = last_applied(); }
  void OnReadServed(uint64_t request, Index applied);
  bool WasServed(uint64_t request) const { return served_.contains(request); }

  Index last_applied() const { return history_.size(); }
  const logpb::Membership& membership() const { return membership_; }
  size_t elections() const { return leaders_.size(); }

 private:
  struct Committed {
    StoredEntry entry;
    Term by_term = 0;  // It was committed in this term or before.
  };

  void OnCommitted(const StoredEntry& entry);
  void CheckProposal(uint64_t request, Term term);

  std::string violation_;
  std::map<Term, Id> leaders_;
  std::map<std::pair<Index, Term>, std::pair<size_t, Term>> written_;  // Hash and previous term.
  std::vector<Committed> history_;
  logpb::Membership membership_;
  std::map<uint64_t, Term> proposed_in_;
  std::map<uint64_t, Index> applied_at_;
  std::set<uint64_t> refused_;
  std::map<uint64_t, Index> read_floors_;
  std::set<uint64_t> served_;
};

}  // namespace bulkhead::sim
