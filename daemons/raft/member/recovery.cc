#include "daemons/raft/member/recovery.h"

#include <absl/strings/str_cat.h>

#include "daemons/raft/protocol/etcd_proposals.h"
#include "shared/base/log.h"
#include "shared/etcd_files/entries.h"

namespace bulkhead::raft {
namespace {

absl::Status Damaged(const char* what, Index index) {
  return absl::DataLossError(absl::StrCat("the log is damaged: ", what, " at index ", index));
}

void AppendFounding(Term term, const logpb::Membership& membership, Log& log) {
  logpb::MembershipChange change;
  change.set_kind(logpb::MembershipChange::FOUND);
  *change.mutable_result() = membership;
  log.Append({term, EntryKind::kMembership, change.SerializeAsString()});
  log.CommitTo(log.last());
}

// etcd knows only changes of one member each. `self` must be among `members`.
void AppendRemovalsForEtcd(MemberId self, etcd_files::Members members, Log& log) {
  const auto append = [&](logpb::MembershipChange::Kind kind, uint64_t id) {
    ipcpb::Admin::ChangeMembership change;
    change.set_kind(kind);
    change.mutable_member()->set_id(id);
    etcdfilepb::Entry theirs;
    theirs.set_type(etcdfilepb::Entry::CONF_CHANGE);
    theirs.set_data(InEtcdForm(change, logpb::Origin()).value());
    log.Append({log.term(), EntryKind::kMembership,
                etcd_files::FromEtcd(theirs, members).value().payload});
  };
  if (members.current[Raw(self)].is_learner) append(logpb::MembershipChange::PROMOTE, Raw(self));
  for (const auto& [id, member] : std::map(members.current)) {
    if (id != Raw(self)) append(logpb::MembershipChange::REMOVE, id);
  }
  log.CommitTo(log.last());
}

}  // namespace

absl::StatusOr<StoreSummary> StoreSummary::Parse(const ipc::Message& message) {
  const auto state = message.As<ipc::StoreState>();
  if (state.withheld != 0) return StoreSummary{.damage = std::string(message.payload)};
  const EntryId served{Index{state.served_index}, Term{state.served_term}};
  if (state.applied_index == 0) return StoreSummary{.served = served, .format = state.store_format};
  std::optional<Membership> membership = Membership::Parse(message.payload);
  if (!membership || state.applied_term == 0) {
    return absl::DataLossError(absl::StrCat(
        "the store is damaged: it has no term or no members at index ", state.applied_index));
  }
  return StoreSummary{{Index{state.applied_index}, Term{state.applied_term}},
                      *std::move(membership),
                      served,
                      state.store_format};
}

absl::StatusOr<Log::Contents> ReadLogState(const ipcpb::LogState& state) {
  const Index snapshot{state.mark_index()};
  Log::Contents contents{.term = Term{state.term()},
                         .vote = MemberId{state.vote()},
                         .commit = Index{state.commit()},
                         .snapshot_index = snapshot,
                         .last = std::max(Index{state.last_index()}, snapshot),
                         .terms = {{snapshot, Term{state.mark_term()}}},
                         .memberships = {{snapshot, Membership()}}};
  if (snapshot > Index{0}) {
    std::optional<Membership> membership = Membership::Parse(state.mark_payload());
    if (!membership) return Damaged("a malformed membership", snapshot);
    contents.memberships[snapshot] = *std::move(membership);
  }
  for (const auto& start : state.term_starts()) {
    const auto [index, term] = *contents.terms.rbegin();
    if (Index{start.index()} <= index || Index{start.index()} > contents.last ||
        Term{start.term()} < term) {
      return Damaged("a term out of order", Index{start.index()});
    }
    if (Term{start.term()} > term) contents.terms.emplace(Index{start.index()}, Term{start.term()});
  }
  if (contents.terms.rbegin()->second > contents.term) {
    return Damaged("an entry from after the saved term", contents.last);
  }
  for (const auto& entry : state.membership_entries()) {
    logpb::MembershipChange change;
    std::optional<Membership> membership = Membership::ParseChange(entry.payload());
    if (!membership || !change.ParseFromString(entry.payload()) ||
        Index{entry.index()} <= snapshot || Index{entry.index()} > contents.last) {
      return Damaged("a malformed membership", Index{entry.index()});
    }
    contents.memberships[Index{entry.index()}] = *std::move(membership);
    // These are committed from the moment they are written.
    if (change.kind() == logpb::MembershipChange::FOUND) {
      contents.commit = std::max(contents.commit, Index{entry.index()});
    }
  }
  return contents;
}

void LoadSizes(const peerpb::Identity& identity, Log::Contents& contents) {
  for (const peerpb::Identity::Span& span : identity.log_spans()) {
    if (Index{span.last()} > contents.snapshot_index && Index{span.last()} <= contents.last) {
      contents.sizes.Add(Index{span.last()}, span.bytes());
    }
  }
}

bool SaveSizes(const LogSizes& sizes, peerpb::Identity& identity) {
  auto& saved = *identity.mutable_log_spans();
  if (sizes.spans().empty() ||
      (!saved.empty() && saved.rbegin()->last() == Raw(sizes.spans().back().last))) {
    return false;
  }
  saved.Clear();
  for (const LogSizes::Span& span : sizes.spans()) {
    peerpb::Identity::Span& copy = *saved.Add();
    copy.set_last(Raw(span.last));
    copy.set_bytes(span.end - span.begin);
  }
  return true;
}

void AppendFirstEntry(const peerpb::Identity& identity, Log& log) {
  if (!identity.founder() || log.last() > Index{0}) return;
  if (log.term() == Term{0}) log.SetTermAndVote(Term{1}, kNoMember);
  // Not in the log's term, which a crash may have saved without this entry.
  AppendFounding(Term{1}, identity.first_membership(), log);
}

void ForceNewCluster(const peerpb::Identity& identity, Log& log) {
  const MemberId self{identity.member_id()};
  log.CommitTo(log.last());
  const logpb::Membership& old = log.membership().proto();
  if (old.members_size() == 1 && log.membership().IsVoter(self)) return;

  log::Warn("forcing a new cluster with this member alone", {{"index", Raw(log.last() + 1)}});
  log.SetTermAndVote(Next(log.term()), self);
  const logpb::Member* own = log.membership().Find(self);
  if (own != nullptr && old.has_etcd_mode())
    return AppendRemovalsForEtcd(self, etcd_files::Members::From(old), log);

  logpb::Membership alone;
  const Membership first(identity.first_membership());
  *alone.add_members() = own != nullptr ? *own : *first.Find(self);
  alone.mutable_members(0)->set_is_learner(false);
  alone.mutable_members(0)->clear_auto_promote();
  for (const uint64_t id : old.removed_ids()) {
    if (id != Raw(self)) alone.add_removed_ids(id);
  }
  for (const logpb::Member& member : old.members()) {
    if (member.id() != Raw(self)) alone.add_removed_ids(member.id());
  }
  AppendFounding(log.term(), alone, log);
}

}  // namespace bulkhead::raft
