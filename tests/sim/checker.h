#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemons/raft/core/log.h"
#include "tests/sim/auth_model.h"
#include "tests/sim/memory_store.h"
#include "tests/sim/model.h"
#include "tests/sim/simulator.h"

namespace mvccpb {
class KeyValue;
}

namespace bulkhead::sim {

// The models count in plain numbers, as rings and files do.
using Id = uint64_t;
using Index = uint64_t;
using Term = uint64_t;
using raft::MemberId;

// One request of a client. Its number is in its entry, if it has one.
struct Operation {
  enum class Kind : uint8_t {
    kWrite,
    kSwap,
    kChange,  // Of membership, or a compaction, which may be answered at a later revision.
    kLinearRead,
    kSerialRead,
    kRenewal,
    kOther,
  };

  Kind kind{};
  int64_t subject = 0;  // The revision to read at, or the lease to renew.
  TimePoint begun;
  int64_t revision_floor = 0;             // The least that a read may see.
  Term term = 0;                          // In which it was last proposed.
  std::optional<Model::Outcome> outcome;  // Once it is applied.
  std::optional<absl::Status> answer;
};

// Sees all that every member writes, applies and answers, and notes the first breach of safety.
class Checker {
 public:
  explicit Checker(Simulator& simulator) : simulator_(simulator) {}

  // Empty while all is well.
  const std::string& violation() const { return violation_; }
  void Expect(bool condition, const char* promise, uint64_t subject = 0) {
    if (!condition) Violate(promise, subject);
  }

  // Election safety and leader completeness.
  void OnLeader(Id id, const raft::Log& log);
  // Log matching.
  void OnWritten(Index index, Term term, std::string_view payload, Term previous_term);
  // State-machine safety and the contract of Propose. `term` is that of the applier's member.
  void OnApplied(const ipc::Entry& entry, std::string_view payload, Term term);
  // Equal state at equal index.
  void OnStore(const StoreSummary& store);

  // Returns its number. A linearizable read must see all that anyone had applied by now.
  uint64_t Begin(Operation::Kind kind, int64_t subject = 0);
  Operation& operation(uint64_t number) { return operations_.at(number - 1); }
  void OnProposed(uint64_t number, Term term);
  // A change of membership has only its origin to name it.
  void NameOrigin(uint64_t number, uint64_t session, uint64_t request);
  // Returns the revision in the response's header, or 0.
  int64_t OnAnswered(uint64_t number, const absl::Status& status, std::string_view response);
  bool WasApplied(uint64_t number) { return operation(number).outcome.has_value(); }
  // Whether its client was told that it changed nothing.
  bool WasRefused(uint64_t number);
  bool WasServed(uint64_t number) { return operation(number).answer == absl::OkStatus(); }

  static bool Equal(const Model::Change& change, const mvccpb::KeyValue& key_value);

  const Model& model() const { return model_; }
  const AuthModel& auth() const { return auth_; }
  // Of the entry that made `revision`.
  Index IndexOf(int64_t revision) const;
  Index last_applied() const { return history_.size(); }
  const raft::Membership& membership() const { return membership_; }

  // All that were ever committed, by index.
  const std::map<Index, raft::Membership>& memberships() const { return memberships_; }
  size_t elections() const { return leaders_.size(); }

 private:
  struct Committed {
    Term term = 0;
    uint64_t hash = 0;
    Term by_term = 0;  // It was committed in this term or before.
    int64_t revision = 0;
    int64_t compact_revision = 0;
    // As the first store to report them had them.
    std::optional<uint64_t> present_hash;
    std::optional<uint64_t> history_hash;
  };

  void Violate(const char* promise, uint64_t subject);
  void CommitRequest(std::string_view payload, Term term);
  void CommitChange(std::string_view payload, Term term);
  void CommitOperation(uint64_t number, Term term, const Model::Outcome& outcome);
  int64_t CheckWrite(uint64_t number, std::string_view response);
  int64_t CheckRead(uint64_t number, std::string_view response);
  void CheckRenewal(uint64_t number, std::string_view response);
  void CheckLeaseLasted(int64_t id);

  Simulator& simulator_;
  std::string violation_;
  std::map<Term, Id> leaders_;
  std::map<std::pair<Index, Term>, std::pair<uint64_t, Term>> written_;  // Hash and previous term.
  std::vector<Committed> history_;
  raft::Membership membership_;
  std::map<Index, raft::Membership> memberships_;
  Model model_;
  AuthModel auth_;
  std::deque<Operation> operations_;
  std::map<std::pair<uint64_t, uint64_t>, uint64_t> origins_;
  std::map<int64_t, TimePoint> promised_until_;  // By lease.
};

}  // namespace bulkhead::sim
