#include "tests/sim/checker.h"

#include <absl/strings/str_cat.h>
#include <xxhash.h>

#include <algorithm>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/divergence_errors.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"

namespace bulkhead::sim {
namespace {

namespace pb = etcdserverpb;
using Kind = Operation::Kind;

uint64_t Hash(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

// Any other error tells the client that its request changed nothing.
bool LeavesFateUnknown(const absl::Status& status) {
  return status == errors::kTimeout.status() || status == errors::kDiverged.status();
}

bool AgreesWith(std::optional<uint64_t>& first, uint64_t value) {
  if (!first) first = value;
  return first == value;
}

}  // namespace

void Checker::Violate(const char* promise, uint64_t subject) {
  if (violation_.empty()) violation_ = absl::StrCat(promise, " (", subject, ")");
}

// ---- Logs and stores ----

void Checker::OnLeader(Id id, const raft::Log& log) {
  const Term term = Raw(log.term());
  const auto [leader, is_new] = leaders_.try_emplace(term, id);
  Expect(leader->second == id, "a term has one leader", term);
  if (!is_new) return;
  simulator_.Count("leader elected");
  for (Index index = Raw(log.snapshot_index()) + 1; index <= history_.size(); ++index) {
    const Committed& committed = history_[index - 1];
    Expect(
        committed.by_term > term || log.Contains({raft::Index{index}, raft::Term{committed.term}}),
        "a leader holds every entry committed before its term", index);
  }
}

void Checker::OnWritten(Index index, Term term, std::string_view payload, Term previous_term) {
  const std::pair summary(Hash(payload), previous_term);
  Expect(written_.try_emplace(std::pair(index, term), summary).first->second == summary,
         "logs that share an entry agree up to it", index);
}

void Checker::OnApplied(const ipc::Entry& entry, std::string_view payload, Term term) {
  if (entry.index <= history_.size()) {
    const Committed& first = history_[entry.index - 1];
    return Expect(first.term == entry.term && first.hash == Hash(payload),
                  "all apply the same entry", entry.index);
  }
  Expect(entry.index == history_.size() + 1, "entries are applied in order", entry.index);
  if (entry.kind == ipc::EntryKind::kNormal) {
    CommitRequest(payload, entry.term);
  } else {
    CommitChange(payload, entry.term);
  }
  history_.push_back(
      {entry.term, Hash(payload), term, model_.revision(), model_.compact_revision()});
}

void Checker::CommitRequest(std::string_view payload, Term term) {
  pb::InternalRaftRequest request;
  Expect(ParseMessage(payload, request), "an entry is well formed");
  Model::Outcome outcome = model_.Apply(request, simulator_.now());
  outcome.status.Update(auth_.Apply(request, history_.size() + 1));
  if (request.id() != 0) CommitOperation(request.id(), term, outcome);
  if (request.has_compaction() && outcome.status.ok()) simulator_.Count("compaction");
  for (const auto& lease : request.lease_expiry().leases()) {
    simulator_.Count("lease expired");
    CheckLeaseLasted(lease.id());
  }
}

void Checker::CommitChange(std::string_view payload, Term term) {
  logpb::MembershipChange change;
  Expect(ParseMessage(payload, change), "a change of membership is well formed");
  const raft::Membership after(change.result());
  if (change.kind() != logpb::MembershipChange::FOUND) {
    if (const auto& origin = change.origin(); origin.session() != 0) {
      CommitOperation(origins_.at({origin.session(), origin.request()}), term, {});
    } else {
      const logpb::Member* const member = membership_.Find(MemberId{change.member_id()});
      Expect(change.kind() == logpb::MembershipChange::PROMOTE && member != nullptr &&
                 member->auto_promote(),
             "a leader changes by itself only a learner that asked for it", history_.size());
    }
    std::vector<MemberId> changed;
    std::set_symmetric_difference(membership_.voters().begin(), membership_.voters().end(),
                                  after.voters().begin(), after.voters().end(),
                                  std::back_inserter(changed));
    Expect(changed.empty() || changed == std::vector{MemberId{change.member_id()}},
           "a change moves only the voter that it names", history_.size());
  }
  if (change.kind() == logpb::MembershipChange::ADD) simulator_.Count("member added");
  if (change.kind() == logpb::MembershipChange::REMOVE) simulator_.Count("member removed");
  if (change.kind() == logpb::MembershipChange::PROMOTE) simulator_.Count("learner promoted");
  membership_ = memberships_[history_.size() + 1] = after;
}

void Checker::CommitOperation(uint64_t number, Term term, const Model::Outcome& outcome) {
  Operation& applied = operation(number);
  Expect(!applied.outcome, "a proposal is applied once", number);
  Expect(applied.term == term, "a proposal lands only in its own term", number);
  Expect(!applied.answer || LeavesFateUnknown(*applied.answer), "a refused proposal is not applied",
         number);
  applied.outcome = outcome;
}

Index Checker::IndexOf(int64_t revision) const {
  return std::ranges::lower_bound(history_, revision, {}, &Committed::revision) - history_.begin() +
         1;
}

void Checker::OnStore(const StoreSummary& store) {
  const applier::Progress& progress = store.progress;
  const Index index = progress.applied_index;
  if (index == 0) return;
  if (index > history_.size()) return Violate("a store holds only what was committed", index);
  Committed& expected = history_[index - 1];
  Expect(progress.applied_term == expected.term && progress.revision == expected.revision &&
             progress.compact_revision == expected.compact_revision,
         "a store is at the revision that its index implies", index);
  Expect(AgreesWith(expected.present_hash, store.present_hash), "stores are equal at equal index",
         index);
  Expect(progress.purge.finished != progress.compact_revision ||
             AgreesWith(expected.history_hash, store.history_hash + progress.logical_bytes),
         "purged histories are equal at equal index", index);
}

// ---- Clients ----

uint64_t Checker::Begin(Kind kind, int64_t subject) {
  operations_.push_back(
      {kind, subject, simulator_.now(), kind == Kind::kLinearRead ? model_.revision() : 0});
  return operations_.size();
}

void Checker::OnProposed(uint64_t number, Term term) {
  Expect(!WasApplied(number), "only a lost proposal is sent again", number);
  if (std::exchange(operation(number).term, term) != 0) simulator_.Count("proposal sent again");
}

bool Checker::WasRefused(uint64_t number) {
  const std::optional<absl::Status>& answer = operation(number).answer;
  return answer && !answer->ok() && !LeavesFateUnknown(*answer);
}

void Checker::NameOrigin(uint64_t number, uint64_t session, uint64_t request) {
  origins_[{session, request}] = number;
}

int64_t Checker::OnAnswered(uint64_t number, const absl::Status& status,
                            std::string_view response) {
  Operation& answered = operation(number);
  answered.answer = status;
  if (LeavesFateUnknown(status)) {
    simulator_.Count("request timed out");
    return 0;
  }
  if (answered.outcome) {
    Expect(status == answered.outcome->status, "an applied proposal gets its own result", number);
  }
  if (status == errors::kCompacted.status() && answered.subject != 0) {
    Expect(answered.subject < model_.compact_revision(), "only compaction hides a revision",
           number);
  }
  if (status == errors::kFutureRevision.status() && answered.subject != 0) {
    Expect(answered.subject > answered.revision_floor, "no read is stale", number);
  }
  if (!status.ok()) return 0;
  switch (answered.kind) {
    case Kind::kWrite:
    case Kind::kSwap:
    case Kind::kChange:
      return CheckWrite(number, response);
    case Kind::kLinearRead:
    case Kind::kSerialRead:
      return CheckRead(number, response);
    case Kind::kRenewal:
      CheckRenewal(number, response);
      return 0;
    default:
      return 0;
  }
}

int64_t Checker::CheckWrite(uint64_t number, std::string_view response) {
  const Operation& write = operation(number);
  Expect(write.outcome.has_value(), "an acknowledged write was committed", number);
  if (!write.outcome || write.kind == Kind::kChange) return 0;
  simulator_.Count("write acknowledged");
  // Every response begins as this one does, with a header.
  pb::TxnResponse parsed;
  Expect(ParseMessage(response, parsed) && parsed.header().revision() == write.outcome->revision &&
             (write.kind != Kind::kSwap || parsed.succeeded() == write.outcome->succeeded),
         "a write's response says what it did", number);
  return parsed.header().revision();
}

int64_t Checker::CheckRead(uint64_t number, std::string_view response) {
  const Operation& read = operation(number);
  simulator_.Count(read.kind == Kind::kLinearRead ? "linearizable read" : "serializable read");
  pb::RangeResponse parsed;
  Expect(ParseMessage(response, parsed), "a response is well formed", number);
  const int64_t revision = parsed.header().revision();
  Expect(revision >= read.revision_floor, "no read is stale", number);
  const auto keys = model_.KeysAt(read.subject != 0 ? read.subject : revision);
  Expect(revision <= model_.revision() &&
             std::equal(keys.begin(), keys.end(), parsed.kvs().begin(), parsed.kvs().end(),
                        [](const auto* change, const auto& kv) { return Equal(*change, kv); }),
         "a read returns the keys of its revision", number);
  return revision;
}

void Checker::CheckRenewal(uint64_t number, std::string_view response) {
  const Operation& renewal = operation(number);
  const Model::Lease& lease = model_.leases().at(renewal.subject);
  pb::LeaseKeepAliveResponse parsed;
  Expect(ParseMessage(response, parsed), "a response is well formed", number);
  if (parsed.ttl() <= 0) return Expect(lease.ended.has_value(), "a live lease is found", number);
  simulator_.Count("lease renewed");
  Expect(!lease.ended || *lease.ended >= renewal.begun, "an ended lease is not renewed", number);
  TimePoint& until = promised_until_[renewal.subject];
  until = std::max(until, renewal.begun + std::chrono::seconds(parsed.ttl()));
  CheckLeaseLasted(renewal.subject);
}

void Checker::CheckLeaseLasted(int64_t id) {
  const Model::Lease& lease = model_.leases().at(id);
  const TimePoint granted_until = operation(id).begun + std::chrono::seconds(lease.ttl);
  Expect(!lease.expired || *lease.ended >= std::max(granted_until, promised_until_[id]),
         "a lease lasts as long as was promised", id);
}

bool Checker::Equal(const Model::Change& change, const mvccpb::KeyValue& key_value) {
  return change.key == key_value.key() && change.value == key_value.value() &&
         change.create_revision == key_value.create_revision() &&
         change.mod_revision == key_value.mod_revision() && change.version == key_value.version() &&
         change.lease == key_value.lease();
}

}  // namespace bulkhead::sim
