#include "daemons/raft/member/instances.h"

#include <absl/algorithm/container.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

// Every founder writes this entry by itself. Any later one comes from a leader.
constexpr Index kFoundingIndex = 1;

}  // namespace

Instances::Instances(const Context& context, peerpb::Identity& identity, WalLink& wal,
                     const Peers& peers)
    : context_(context), identity_(identity), wal_(wal), peers_(peers) {
  for (const peerpb::Instance& record : identity_.instances()) {
    if (record.disputed()) disputed_.insert(record.member_id());
  }
}

peerpb::Instance* Instances::RecordOf(Id id) {
  const Membership& membership = context_.log.membership();
  if (id == 0 || id == context_.self() || membership.WasRemoved(id)) return nullptr;
  for (peerpb::Instance& record : *identity_.mutable_instances()) {
    if (record.member_id() == id) return &record;
  }
  if (identity_.instances_size() >= kInstancesMax && membership.Find(id) == nullptr) return nullptr;
  peerpb::Instance* const record = identity_.add_instances();
  record->set_member_id(id);
  return record;
}

absl::Status Instances::Admit(const peerpb::Hello& hello) {
  const peerpb::Instance* const record = RecordOf(hello.from());
  if (record == nullptr) return absl::OkStatus();
  // A member that has gone back to release 0.1.0 sends no id.
  const bool changed = hello.instance_id() != 0 && record->instance_id() != 0 &&
                       hello.instance_id() != record->instance_id();
  if (changed || record->disputed()) {
    return absl::FailedPreconditionError(absl::StrCat("member ", log::Hex(hello.from()),
                                                      " has run with another data directory. ",
                                                      kHowToReplace));
  }
  // The id is recorded only with the caller's records. Were this member the one that is out of
  // place, as after a second restore, it would otherwise refuse the caller's rightful successor.
  if (hello.instance_id() != 0 && record->instance_id() == 0) {
    unrecorded_.insert(hello.from());
  } else {
    unrecorded_.erase(hello.from());
  }
  return absl::OkStatus();
}

void Instances::OnRecords(Id from, std::string_view data) {
  peerpb::Instances claims;
  if (!claims.ParseFromArray(data.data(), static_cast<int>(data.size()))) return;
  for (const peerpb::Instance& claim : claims.instances()) {
    if (claim.member_id() == context_.self()) failure_.Update(CheckSelf(from, claim));
  }
  if (!failure_.ok()) return;
  if (RecordOf(from) != nullptr) checked_by_.insert(from);
  bool learnt = false;
  for (const peerpb::Instance& claim : claims.instances()) learnt |= Merge(claim);
  if (learnt) SendToAll({Lane::kControl, Lane::kBulk});
}

bool Instances::Merge(const peerpb::Instance& claim) {
  const Id id = claim.member_id();
  peerpb::Instance* const record = RecordOf(id);
  if (record == nullptr || record->disputed()) return false;
  NoteHeld(*record, claim.held());
  const bool differs = claim.instance_id() != 0 && claim.instance_id() != record->instance_id();
  if (claim.disputed() || (differs && record->instance_id() != 0)) {
    // Nobody can tell which of the two came first, and either may have been counted on.
    log::Error("a member has run with two data directories, and is refused until it is replaced",
               {{"member-id", log::Hex(id)}});
    record->set_disputed(true);
    disputed_.insert(id);
    context_.core.ForgetPeer(id);
  } else if (differs) {
    const bool has_run = absl::c_linear_search(identity_.has_run_ids(), id);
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
  if (held <= record.held()) return false;
  record.set_held(held);
  wal_.IdentityChangedSlightly();
  return true;
}

absl::Status Instances::CheckSelf(Id from, const peerpb::Instance& claim) const {
  const std::string self = log::Hex(context_.self());
  if (claim.disputed() ||
      (claim.instance_id() != 0 && claim.instance_id() != identity_.instance_id()) ||
      (claim.ran_unidentified() && IsUnprovenTo(from))) {
    return absl::DataLossError(absl::StrCat(
        "member ", self, " has already been bootstrapped with another data directory, as member ",
        log::Hex(from),
        " remembers, so it has lost votes and writes. If the cluster is being restored, stop and "
        "restore that member too. Otherwise: ",
        kHowToReplace));
  }
  if (claim.held() <= context_.log.last()) return absl::OkStatus();
  return LostEntriesError(context_.self(), claim.held(), context_.log.last());
}

bool Instances::IsUnprovenTo(Id peer) const {
  return IsBlank() && !absl::c_linear_search(identity_.cleared_by_ids(), peer);
}

bool Instances::IsBlank() const {
  return identity_.started_empty() && context_.log.last() <= kFoundingIndex;
}

// Only release 0.1.0 asks without having sent its records. If it has seen a leader and did not
// answer at our first start, its silence is no proof that this member is new.
bool Instances::MayVote(Id candidate, const Message& request) {
  if (request.index <= kFoundingIndex || checked_by_.contains(candidate) ||
      !IsUnprovenTo(candidate)) {
    return true;
  }
  if (!std::exchange(warned_, true)) {
    log::Warn(
        "withholding votes: this member started empty, and an older release cannot say "
        "whether it has run before. Start the other members",
        {{"member-id", log::Hex(candidate)}});
  }
  return false;
}

// An entry that is both synced and committed never leaves a log, except through its mark.
Index Instances::OwnHeld() const { return std::min(context_.log.synced(), context_.log.commit()); }

void Instances::Maintain() {
  const Membership& membership = context_.log.membership();
  const auto removed = [&](Id id) { return membership.WasRemoved(id); };
  auto& records = *identity_.mutable_instances();
  records.erase(std::remove_if(records.begin(), records.end(),
                               [&](const auto& record) { return removed(record.member_id()); }),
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
  own.set_member_id(context_.self());
  own.set_instance_id(identity_.instance_id());
  own.set_held(OwnHeld());
  own.set_blank(IsBlank());
  for (const Id id : identity_.has_run_ids()) {
    const auto record = absl::c_find_if(*all.mutable_instances(),
                                        [&](const auto& each) { return each.member_id() == id; });
    if (context_.log.membership().WasRemoved(id)) continue;
    peerpb::Instance& claim = record != all.instances().end() ? *record : *all.add_instances();
    claim.set_member_id(id);
    if (claim.instance_id() == 0) claim.set_ran_unidentified(true);
  }
  return all.SerializeAsString();
}

void Instances::Send(Id to, Lane lane, std::string_view records) const {
  context_.network.Send(
      to, {.kind = lane == Lane::kBulk ? Kind::kBulkInstances : Kind::kInstances, .data = records});
}

void Instances::SendToAll(std::initializer_list<Lane> lanes) const {
  const std::string records = Encode();
  for (const Lane lane : lanes) {
    for (const Id id : peers_.Linked(lane)) Send(id, lane, records);
  }
}

}  // namespace bulkhead::raft
