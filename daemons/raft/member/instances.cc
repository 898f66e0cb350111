#include "daemons/raft/member/instances.h"

#include <absl/algorithm/container.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "daemons/raft/core/data_loss.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

// Every founder writes this entry by itself. Any later one comes from a leader.
constexpr Index kFoundingIndex{1};

}  // namespace

Instances::Instances(const Context& context, peerpb::Identity& identity, WalLink& wal,
                     const Peers& peers)
    : context_(context), identity_(identity), wal_(wal), peers_(peers) {
  for (const peerpb::Instance& record : identity_.instances()) {
    if (record.disputed()) disputed_.insert(MemberId{record.member_id()});
  }
}

peerpb::Instance* Instances::RecordOf(MemberId id) {
  const Membership& membership = context_.log.membership();
  if (id == kNoMember || id == context_.self() || membership.WasRemoved(id)) return nullptr;
  for (peerpb::Instance& record : *identity_.mutable_instances()) {
    if (record.member_id() == Raw(id)) return &record;
  }
  if (identity_.instances_size() >= kInstancesMax && membership.Find(id) == nullptr) return nullptr;
  peerpb::Instance* const record = identity_.add_instances();
  record->set_member_id(Raw(id));
  return record;
}

absl::Status Instances::Admit(const peerpb::Hello& hello) {
  const MemberId from{hello.from()};
  const peerpb::Instance* const record = RecordOf(from);
  if (record == nullptr) return absl::OkStatus();
  // A member that has gone back to release 0.1.0 sends no id.
  const bool changed = hello.instance_id() != 0 && record->instance_id() != 0 &&
                       hello.instance_id() != record->instance_id();
  if (changed || record->disputed()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "member ", Hex(from), " has run with another data directory. ", kHowToReplace));
  }
  // The id is recorded only with the caller's records. Were this member the one that is out of
  // place, as after a second restore, it would otherwise refuse the caller's rightful successor.
  if (hello.instance_id() != 0 && record->instance_id() == 0) {
    unrecorded_.insert(from);
  } else {
    unrecorded_.erase(from);
  }
  return absl::OkStatus();
}

void Instances::On(MemberId from, const InstanceRecords& message) {
  peerpb::Instances claims;
  if (!ParseMessage(message.records, claims)) return;
  for (const peerpb::Instance& claim : claims.instances()) {
    if (claim.member_id() == Raw(context_.self())) failure_.Update(CheckSelf(from, claim));
  }
  if (!failure_.ok()) return;
  if (RecordOf(from) != nullptr) checked_by_.insert(from);
  bool learnt = false;
  for (const peerpb::Instance& claim : claims.instances()) learnt |= Merge(claim);
  if (learnt) SendToAll({Lane::kControl, Lane::kBulk});
}

bool Instances::Merge(const peerpb::Instance& claim) {
  const MemberId id{claim.member_id()};
  peerpb::Instance* const record = RecordOf(id);
  if (record == nullptr || record->disputed()) return false;
  NoteHeld(*record, Index{claim.held()});
  const bool differs = claim.instance_id() != 0 && claim.instance_id() != record->instance_id();
  if (claim.disputed() || (differs && record->instance_id() != 0)) {
    // Nobody can tell which of the two came first, and either may have been counted on.
    log::Error("a member has run with two data directories, and is refused until it is replaced",
               {{"member-id", Hex(id)}});
    record->set_disputed(true);
    disputed_.insert(id);
    context_.core.ForgetPeer(id);
  } else if (differs) {
    const bool has_run = absl::c_linear_search(identity_.has_run_ids(), Raw(id));
    if (has_run && claim.blank()) return false;  // Its own directory may yet come back.
    record->set_instance_id(claim.instance_id());
    record->set_ran_unidentified(has_run);
    unrecorded_.erase(id);
  } else {
    return false;
  }
  wal_.IdentityChanged();
  return true;
}

bool Instances::NoteHeld(peerpb::Instance& record, Index held) {
  if (held <= Index{record.held()}) return false;
  record.set_held(Raw(held));
  wal_.IdentityChangedSlightly();
  return true;
}

absl::Status Instances::CheckSelf(MemberId from, const peerpb::Instance& claim) const {
  const std::string self = Hex(context_.self());
  if (claim.disputed() ||
      (claim.instance_id() != 0 && claim.instance_id() != identity_.instance_id()) ||
      (claim.ran_unidentified() && IsUnprovenTo(from))) {
    return absl::DataLossError(absl::StrCat(
        "member ", self, " has already been bootstrapped with another data directory, as member ",
        Hex(from),
        " remembers, so it has lost votes and writes. If the cluster is being restored, stop and "
        "restore that member too. Otherwise: ",
        kHowToReplace));
  }
  if (Index{claim.held()} <= context_.log.last()) return absl::OkStatus();
  return LostEntriesError(context_.self(), Index{claim.held()}, context_.log.last());
}

bool Instances::IsUnprovenTo(MemberId peer) const {
  return IsBlank() && !absl::c_linear_search(identity_.cleared_by_ids(), Raw(peer));
}

bool Instances::IsBlank() const {
  return identity_.started_empty() && context_.log.last() <= kFoundingIndex;
}

// Only release 0.1.0 asks without having sent its records. If it has seen a leader and did not
// answer at our first start, its silence is no proof that this member is new.
bool Instances::MayVote(MemberId candidate, const EntryId& candidates_last) {
  if (context_.etcd_mode() != nullptr || candidates_last.index <= kFoundingIndex ||
      checked_by_.contains(candidate) || !IsUnprovenTo(candidate)) {
    return true;
  }
  if (!std::exchange(warned_, true)) {
    log::Warn(
        "withholding votes: this member started empty, and an older release cannot say "
        "whether it has run before. Start the other members",
        {{"member-id", Hex(candidate)}});
  }
  return false;
}

// An entry that is both synced and committed never leaves a log, except into its snapshot.
Index Instances::OwnHeld() const { return std::min(context_.log.synced(), context_.log.commit()); }

void Instances::Maintain() {
  const Membership& membership = context_.log.membership();
  const auto removed = [&](MemberId id) { return membership.WasRemoved(id); };
  auto& records = *identity_.mutable_instances();
  records.erase(
      std::remove_if(records.begin(), records.end(),
                     [&](const auto& record) { return removed(MemberId{record.member_id()}); }),
      records.end());
  std::erase_if(disputed_, removed);
  std::erase_if(unrecorded_, removed);
  std::erase_if(checked_by_, removed);

  const Leader* const leader = context_.core.leader();
  if (leader == nullptr || context_.now() < publish_due_) return;
  bool news = std::exchange(held_published_, OwnHeld()) != OwnHeld();
  for (const auto& [id, progress] : leader->followers()) {
    peerpb::Instance* const record = RecordOf(id);
    news |= record != nullptr && NoteHeld(*record, std::min(progress.match, context_.log.commit()));
  }
  if (!news) return;
  publish_due_ = context_.now() + context_.config.election_timeout;
  SendToAll({Lane::kControl});
}

std::string Instances::Encode() const {
  peerpb::Instances all;
  *all.mutable_instances() = identity_.instances();
  peerpb::Instance& own = *all.add_instances();
  own.set_member_id(Raw(context_.self()));
  own.set_held(Raw(OwnHeld()));
  // A member that goes back to etcd and is adopted again has a new log, with all of the old one.
  // So only how far each log reaches can be held against it.
  if (context_.etcd_mode() != nullptr) return all.SerializeAsString();
  own.set_instance_id(identity_.instance_id());
  own.set_blank(IsBlank());
  for (const uint64_t raw_id : identity_.has_run_ids()) {
    const MemberId id{raw_id};
    const auto record = absl::c_find_if(
        *all.mutable_instances(), [&](const auto& each) { return each.member_id() == Raw(id); });
    if (context_.log.membership().WasRemoved(id)) continue;
    peerpb::Instance& claim = record != all.instances().end() ? *record : *all.add_instances();
    claim.set_member_id(Raw(id));
    if (claim.instance_id() == 0) claim.set_ran_unidentified(true);
  }
  return all.SerializeAsString();
}

void Instances::Send(MemberId to, Lane lane, std::string_view records) const {
  context_.network.Send(to, InstanceRecords{lane, records});
}

void Instances::SendToAll(std::initializer_list<Lane> lanes) const {
  const std::string records = Encode();
  for (const Lane lane : lanes) {
    for (const MemberId id : peers_.Linked(lane)) Send(id, lane, records);
  }
}

}  // namespace bulkhead::raft
