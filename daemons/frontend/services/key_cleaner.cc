#include "daemons/frontend/services/key_cleaner.h"

#include <functional>

#include "daemons/frontend/services/queue_keys.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/auth/caller.h"
#include "shared/base/check.h"
#include "shared/base/wire.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;

constexpr Duration kRetryPause = std::chrono::milliseconds(100);
// How long to wait, while there is a leader, for the result of a proposal in doubt. If a link
// dropped the proposal, only a later term proves that, and a later term may never come. No link
// delays a message this long while the member hears from its leader.
constexpr Duration kInDoubtPatience = std::chrono::minutes(10);
constexpr size_t kGrantsMax = 65536;
// How many copies of the lock's name a removal holds, counting those in its request.
constexpr size_t kNameCopies = 4;

// The revision that a transaction made, or 0 if its compares failed.
int64_t RevisionIfSucceeded(std::string_view response) {
  pb::ResponseHeader header;
  bool succeeded = false;
  for (wire::Field field; wire::TakeField(response, field);) {
    if (field.number == pb::TxnResponse::kHeaderFieldNumber)
      CHECK(ParseMessage(field.bytes, header));
    if (field.number == pb::TxnResponse::kSucceededFieldNumber) succeeded = field.value != 0;
  }
  return succeeded ? header.revision() : 0;
}

std::pair<size_t, int64_t> GrantOf(std::string_view key, int64_t create_revision) {
  return {std::hash<std::string_view>()(key), create_revision};
}

}  // namespace

// The removal of one call's key. It may be waiting for the result of the call's put and trying to
// remove the key at the same time. A "look" reads the queue, to see whether another key is ahead.
class KeyCleaner::Removal {
 public:
  Removal(KeyCleaner& owner, Place place)
      : member_(owner.member_),
        requests_(owner.requests_),
        backup_(owner, std::move(place)),
        result_(owner.requests_, [this](const Reply& reply) { OnResult(reply); }),
        step_(owner.requests_, [this](const Reply& reply) { OnStep(reply); }) {
    // The other members' data is sound, and there the key blocks other waiters.
    result_.AllowWhileDiverged();
    step_.AllowWhileDiverged();
  }

  size_t bytes() const { return sizeof *this + kNameCopies * place_.name.size(); }
  bool done() const { return !result_.active() && revision_ == 0 && !must_look_; }

  void Remove(int64_t revision) {
    step_.Abandon();
    revision_ = revision;
    if (revision != 0) backup_.SetGivenUp(revision);
    must_look_ = false;
    Step();
  }

  void RemoveIfWaiting() {
    step_.Abandon();  // An earlier look proves nothing now.
    must_look_ = true;
    Step();
  }

  void Await(const InDoubtProposal& proposal) {
    proposal_ = proposal;
    result_.Adopt(proposal);
  }

  void Tick() {
    if (result_.active()) CheckProposal();
    Step();
  }

 private:
  void CheckProposal() {
    if (std::exchange(proposal_.result_gaps, requests_.result_gaps()) != requests_.result_gaps())
      RemoveIfWaiting();
    if (member_.role().leader != 0) waited_ += kRetryPause;
    const bool is_lost = member_.store().applied_term > proposal_.term && !result_.answering();
    if (!is_lost && waited_ < kInDoubtPatience) return;
    result_.Abandon();
  }

  void OnResult(const Reply& reply) {
    if (reply.status.ok()) {
      result_.Abandon();
      return Remove(RevisionIfSucceeded(reply.bytes));
    }
    // UNAVAILABLE leaves the outcome unknown. Any other error means that the put was refused.
    if (absl::IsUnavailable(reply.status)) RemoveIfWaiting();
  }

  void Step() {
    if (step_.active()) return;
    if (revision_ != 0) {
      Delete(IfModifiedAt(key(), revision_));
    } else if (must_look_) {
      Look();
    }
  }

  std::string key() const { return QueueKey(place_.name, place_.lease); }

  // Whatever fails to start, here and in Look, is tried again at the next tick.
  void Delete(pb::TxnRequest condition) {
    pb::InternalRaftRequest entry;
    *entry.mutable_txn() = std::move(condition);
    entry.mutable_txn()->add_success()->mutable_request_delete_range()->set_key(key());
    entry.mutable_caller()->set_is_member(true);
    step_.Start(Route::kPropose, entry.SerializeAsString()).IgnoreError();
  }

  void Look() {
    pb::TxnRequest look;
    pb::RangeRequest& head = *look.add_success()->mutable_request_range();
    head = EndOfQueue(place_.name, pb::RangeRequest::ASCEND);
    head.set_keys_only(true);
    pb::RangeRequest& own = *look.add_success()->mutable_request_range();
    own.set_key(key());
    own.set_keys_only(true);
    answer_.clear();
    step_.Start(Route::kLinearRead, auth::OwnQuery(ipcpb::Query::kTxnFieldNumber, look))
        .IgnoreError();
  }

  void OnStep(const Reply& reply) {
    if (!reply.status.ok()) return;
    if (step_.route() == Route::kPropose) {
      // If this delete followed a look, `must_look_` is still set, and the next look shows whether
      // the key has gone.
      revision_ = 0;
      return;
    }
    answer_.append(reply.bytes);
    if (!reply.is_last) return step_.Continue();
    pb::TxnResponse seen;
    CHECK(ParseMessage(std::exchange(answer_, {}), seen) && seen.responses_size() == 2);
    const auto& head = seen.responses(0).response_range().kvs();
    const auto& own = seen.responses(1).response_range().kvs();
    must_look_ =
        !own.empty() && !head.empty() && head[0].create_revision() < own[0].create_revision();
    if (!must_look_) return;
    pb::TxnRequest behind = IfCreatedAt(head[0].key(), head[0].create_revision());
    behind.MergeFrom(IfModifiedAt(key(), own[0].mod_revision()));
    Delete(std::move(behind));
  }

  const MemberState& member_;
  const RequestTable& requests_;
  Backup backup_;
  const Place& place_ = backup_.place();
  InDoubtProposal proposal_;
  Request result_;
  Duration waited_{};
  int64_t revision_ = 0;  // At which the call wrote the key, once that is known.
  bool must_look_ = false;
  Request step_;
  std::string answer_;
};

KeyCleaner::Backup::Backup(KeyCleaner& owner, Place place)
    : links_(owner.links_),
      place_(std::move(place)),
      key_{.id = ++owner.last_backup_, .lease = place_.lease} {
  owner.backups_.push_back(*this);
  Send();
}

KeyCleaner::Backup::~Backup() {
  // Sent without waking the applier. A stale backup does no harm, because its key has gone or is
  // first in the queue.
  if (ipc::Port* applier = links_.applier; applier != nullptr && is_linked())
    applier->SendQuietly(ipc::WaiterKeyDone{key_.id});
}

void KeyCleaner::Backup::SetGivenUp(int64_t revision) {
  key_.given_up_at = revision;
  Send();
}

void KeyCleaner::Backup::Send() const {
  if (ipc::Port* applier = links_.applier) applier->Send(key_, {place_.name});
}

KeyCleaner::KeyCleaner(EventLoop& loop, const MemberState& member, const Links& links,
                       RequestTable& requests, size_t pending_max)
    : member_(member),
      links_(links),
      requests_(requests),
      pending_max_(pending_max),
      timer_(loop, [this] { Tick(); }) {}

KeyCleaner::~KeyCleaner() {
  backups_.clear();  // The applier keeps them for another front end.
}

void KeyCleaner::OnNewApplier() {
  for (const Backup& backup : backups_) backup.Send();
}

void KeyCleaner::OnInheritedKey(const ipc::WaiterKey& key, std::string_view name) {
  Place place{std::string(name), key.lease};
  key.given_up_at != 0 ? Remove(std::move(place), key.given_up_at)
                       : RemoveIfWaiting(std::move(place));
}

bool KeyCleaner::HasRoom() const { return pending_.size() < pending_max_ && bytes_ < kBytesMax; }

size_t KeyCleaner::size() const { return pending_.size(); }

KeyCleaner::Removal& KeyCleaner::Add(Place place) {
  Removal& added = pending_.emplace_back(*this, std::move(place));
  bytes_ += added.bytes();
  if (!timer_.running()) timer_.StartAfter(kRetryPause);
  return added;
}

void KeyCleaner::Remove(Place place, int64_t revision) { Add(std::move(place)).Remove(revision); }

void KeyCleaner::RemoveIfWritten(Place place, std::string_view response) {
  if (const int64_t revision = RevisionIfSucceeded(response)) Remove(std::move(place), revision);
}

void KeyCleaner::RemoveIfWritten(Place place, const InDoubtProposal& proposal) {
  Add(std::move(place)).Await(proposal);
}

void KeyCleaner::RemoveIfWaiting(Place place) { Add(std::move(place)).RemoveIfWaiting(); }

void KeyCleaner::Tick() {
  for (auto next = pending_.begin(); next != pending_.end();) {
    next->Tick();
    if (next->done()) {
      bytes_ -= next->bytes();
      next = pending_.erase(next);
    } else {
      ++next;
    }
  }
  if (!pending_.empty()) timer_.StartAfter(kRetryPause);
}

void KeyCleaner::NoteGranted(std::string_view key, int64_t create_revision) {
  if (granted_.size() >= kGrantsMax) granted_.clear();
  granted_.insert(GrantOf(key, create_revision));
}

bool KeyCleaner::WasGranted(std::string_view key, int64_t create_revision) const {
  return granted_.contains(GrantOf(key, create_revision));
}

}  // namespace bulkhead::frontend
