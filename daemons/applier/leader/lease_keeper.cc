#include "daemons/applier/leader/lease_keeper.h"

#include <algorithm>
#include <iterator>
#include <limits>

#include "daemons/applier/store/meter.h"
#include "proto/etcd/log_entry.pb.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;
using Entry = pb::InternalRaftRequest;
using std::chrono::seconds;

// Calls beyond this are dropped.
constexpr size_t kHeldCallsMax = 65536;
// Raft drops proposals in silence, as during a hand-over that then fails.
constexpr Duration kRetryDelay = std::chrono::milliseconds(500);
constexpr int kExpiriesPerEntry = 256;
constexpr int kExpiryEntriesPerBarrier = 16;
constexpr int kExpiryEntriesPerTurn = LeaseKeeper::kSlice / kExpiriesPerEntry;
constexpr int kCheckpointsPerEntry = 512;
constexpr int64_t kLowestId = std::numeric_limits<int64_t>::min();

// The longest TTL is nearly all that a TimePoint can hold.
TimePoint SaturatingAdd(TimePoint start, int64_t ttl) {
  const TimePoint limit = TimePoint::max() - seconds(1);
  const Duration length = seconds(std::max<int64_t>(ttl, 0));
  return start > limit - length ? limit : start + length;
}

TimePoint FirstDeadline(const Lease& lease, TimePoint start) {
  return SaturatingAdd(start, lease.remaining_ttl > 0 ? lease.remaining_ttl : lease.ttl);
}

template <typename Tree>
void EraseSlice(Tree& tree) {
  const auto count = static_cast<ptrdiff_t>(std::min(tree.size(), LeaseKeeper::kSlice));
  tree.erase(std::prev(tree.end(), count), tree.end());
}

}  // namespace

LeaseKeeper::LeaseKeeper(Host& host, const Config& config, uint64_t session, Store& store,
                         const Leases& leases, const RaftLink& raft)
    : host_(host),
      config_(config),
      store_(store),
      leases_(leases),
      raft_(raft),
      last_token_(session) {}

void LeaseKeeper::OnRole() {
  const uint64_t term = raft_.leading() ? raft_.role.term : 0;
  if (term != leading_term_) {
    Deactivate();
    held_.clear();
    held_to_retry_ = 0;
    leading_term_ = term;
    needs_barrier_ = term != 0 && !seen_role_;
  }
  seen_role_ = true;
  UpdateActive();
}

void LeaseKeeper::OnApplied(uint64_t barrier_token) {
  for (const Leases::Update& update : leases_.updates()) OnUpdate(update);
  if (barrier_ && barrier_->token == barrier_token) {
    if (active_) {
      expiry_cutoff_ = barrier_->first_proposed;
      expiry_entries_left_ = kExpiryEntriesPerBarrier;
      ExpireSlice();
    }
    barrier_.reset();
    needs_barrier_ = false;
  }
  UpdateActive();
}

void LeaseKeeper::OnLoaded() {
  Deactivate();
  UpdateActive();
}

void LeaseKeeper::UpdateActive() {
  const bool active =
      leading_term_ != 0 && !needs_barrier_ && store_.progress().applied_term == leading_term_;
  if (active == active_) return;
  if (!active) {
    Deactivate();
    return;
  }
  active_ = true;
  held_to_retry_ = held_.size();
  // Clients could renew nothing while there was no leader, so each lease starts again.
  inherited_start_ = host_.Now() + config_.election_timeout;
  untracked_from_ = kLowestId;
}

void LeaseKeeper::Deactivate() {
  active_ = false;
  barrier_.reset();
  if (!tables_.by_id.empty()) retired_.push_back(std::exchange(tables_, {}));
  untracked_from_.reset();
  expiry_entries_left_ = 0;
  checkpoints_.clear();
  checkpoint_from_.reset();
  next_checkpoint_ = TimePoint::max();
}

void LeaseKeeper::FreeSlice() {
  Tables& tables = retired_.front();
  EraseSlice(tables.by_id);
  EraseSlice(tables.by_deadline);
  if (tables.by_id.empty()) retired_.pop_front();
}

void LeaseKeeper::TrackSlice() {
  const auto end = leases_.all().end();
  auto next = leases_.all().lower_bound(*untracked_from_);
  for (size_t seen = 0; next != end && seen < kSlice; ++next, ++seen) {
    Track(next->first, next->second, inherited_start_);
  }
  untracked_from_ = next == end ? std::nullopt : std::optional(next->first);
}

LeaseKeeper::Tracked& LeaseKeeper::Track(int64_t id, const Lease& lease, TimePoint start) {
  const auto [found, is_new] = tables_.by_id.try_emplace(id);
  Tracked& tracked = found->second;
  if (!is_new) return tracked;
  tracked.checkpointed = lease.remaining_ttl > 0;
  tracked.deadline = FirstDeadline(lease, start);
  tables_.by_deadline.emplace(tracked.deadline, id);
  if (config_.lease_checkpoint && next_checkpoint_ == TimePoint::max() &&
      seconds(lease.ttl) > config_.lease_checkpoint_interval) {
    next_checkpoint_ = start + config_.lease_checkpoint_interval;
  }
  return tracked;
}

void LeaseKeeper::SetDeadline(int64_t id, Tracked& tracked, TimePoint deadline) {
  tables_.by_deadline.erase({tracked.deadline, id});
  tracked.deadline = deadline;
  tables_.by_deadline.emplace(deadline, id);
}

TimePoint LeaseKeeper::DeadlineOf(int64_t id) const {
  if (!active_) return TimePoint::min();
  const auto found = tables_.by_id.find(id);
  if (found != tables_.by_id.end()) return found->second.deadline;
  const Lease* lease = leases_.Find(id);
  return lease == nullptr ? TimePoint::min() : FirstDeadline(*lease, inherited_start_);
}

size_t LeaseKeeper::deadline_count() const {
  size_t count = tables_.by_id.size();
  for (const Tables& tables : retired_) count += tables.by_id.size();
  return count;
}

void LeaseKeeper::OnUpdate(const Leases::Update& update) {
  switch (update.kind) {
    case Leases::Update::Kind::kGranted:
      return OnGranted(update.id, update.lease);
    case Leases::Update::Kind::kRevoked:
      return OnRevoked(update.id);
    case Leases::Update::Kind::kCheckpointed:
      return OnCheckpointed(update.id, update.lease);
  }
}

void LeaseKeeper::OnGranted(int64_t id, const Lease& lease) {
  if (active_) Track(id, lease, host_.Now());
}

void LeaseKeeper::OnRevoked(int64_t id) {
  const auto found = tables_.by_id.find(id);
  if (found == tables_.by_id.end()) return;
  tables_.by_deadline.erase({found->second.deadline, id});
  tables_.by_id.erase(found);
  held_to_retry_ = held_.size();
}

void LeaseKeeper::OnCheckpointed(int64_t id, const Lease& lease) {
  if (!active_) return;
  // A lease that is not tracked yet gets its whole TTL, which this checkpoint must not shorten.
  Tracked& tracked = Track(id, {.ttl = lease.ttl}, inherited_start_);
  // A checkpoint that we did not expect was overtaken by a renewal. Left in place, it would let the
  // next leader cut this lease short.
  if (lease.remaining_ttl > 0 && !tracked.checkpointed) checkpoints_.emplace_back(id, 0);
  tracked.checkpointed = lease.remaining_ttl > 0;
  if (tracked.checkpointed) {
    checkpoint_resumes_at_ = TimePoint::min();
  } else {
    held_to_retry_ = held_.size();
  }
}

void LeaseKeeper::OnCall(const Call& call) {
  if (leading_term_ == 0 || call.from.term != leading_term_) return;
  if (!Serve(call) && held_.size() < kHeldCallsMax) held_.push_back(call);
}

bool LeaseKeeper::Serve(const Call& call) {
  if (!active_) return false;
  response_.clear();
  raft_.MakeHeader(store_.revision()).AppendTo(response_);
  wire::AppendNumber(response_, pb::LeaseKeepAliveResponse::kIDFieldNumber, call.id);
  if (call.kind == Call::Kind::kTimeToLive) {
    Describe(call.id, response_);
  } else if (!Renew(call.id, response_)) {
    return false;
  }
  if (call.add_keys && leases_.Find(call.id) != nullptr) {
    call.add_keys(response_);
    return true;
  }
  raft_.Send(ipc::RoutedResult{call.from.session, call.from.request, call.from.caller, 0},
             {response_});
  return true;
}

bool LeaseKeeper::Renew(int64_t id, std::string& response) {
  const Lease* lease = leases_.Find(id);
  if (lease == nullptr) return true;
  Tracked& tracked = Track(id, *lease, inherited_start_);
  if (tracked.expired) return false;  // Hold the call until the lease is revoked.
  const TimePoint now = host_.Now();
  SetDeadline(id, tracked, SaturatingAdd(now, lease->ttl));
  if (tracked.checkpointed) {
    if (now >= tracked.clear_again_at) {
      checkpoints_.emplace_back(id, 0);
      tracked.clear_again_at = now + kRetryDelay;
    }
    return false;
  }
  meter::leases_renewed.Add();
  wire::AppendNumber(response, pb::LeaseKeepAliveResponse::kTTLFieldNumber, lease->ttl);
  return true;
}

void LeaseKeeper::Describe(int64_t id, std::string& response) {
  using Response = pb::LeaseTimeToLiveResponse;
  const Lease* lease = leases_.Find(id);
  if (lease == nullptr) {
    wire::AppendNumber(response, Response::kTTLFieldNumber, static_cast<uint64_t>(-1));
    return;
  }
  const Tracked& tracked = Track(id, *lease, inherited_start_);
  const int64_t left = std::chrono::floor<seconds>(tracked.deadline - host_.Now()).count();
  if (!tracked.expired && left > 0) wire::AppendNumber(response, Response::kTTLFieldNumber, left);
  wire::AppendNumber(response, Response::kGrantedTTLFieldNumber, lease->ttl);
}

void LeaseKeeper::RetryHeldSlice() {
  for (size_t seen = 0; held_to_retry_ > 0 && seen < kSlice; ++seen, --held_to_retry_) {
    Call call = std::move(held_.front());
    held_.pop_front();
    if (!Serve(call)) held_.push_back(std::move(call));
  }
}

TimePoint LeaseKeeper::Tick(TimePoint now) {
  const TimePoint next_turn = now + Duration(1);
  if (!retired_.empty()) FreeSlice();
  if (leading_term_ == 0) return retired_.empty() ? TimePoint::max() : next_turn;
  if (untracked_from_) TrackSlice();
  // A call that is retried may start a read, which continues only in another turn.
  const bool retries = held_to_retry_ > 0;
  RetryHeldSlice();
  const TimePoint checkpoints_due = TickCheckpoints(now);
  ExpireSlice();
  const TimePoint barrier_due = expiry_entries_left_ > 0 ? next_turn : TickBarrier(now);
  if (!retired_.empty() || untracked_from_ || retries) return next_turn;
  return std::max(next_turn, std::min(barrier_due, checkpoints_due));
}

TimePoint LeaseKeeper::TickBarrier(TimePoint now) {
  if (!barrier_) {
    const auto& deadlines = tables_.by_deadline;
    const TimePoint soonest = deadlines.empty() ? TimePoint::max() : deadlines.begin()->first;
    if (!needs_barrier_ && now < soonest) return soonest;
    if (++last_token_ == 0) ++last_token_;
    barrier_ = Barrier{last_token_, now, now};
  }
  if (now >= barrier_->propose_at) {
    logpb::Barrier barrier;
    barrier.set_token(barrier_->token);
    raft_.Propose(Entry::kBarrierFieldNumber, barrier);
    barrier_->propose_at = now + kRetryDelay;
  }
  return barrier_->propose_at;
}

void LeaseKeeper::ExpireSlice() {
  if (expiry_entries_left_ == 0) return;
  const TimePoint retry_at = host_.Now() + kRetryDelay;
  const auto& deadlines = tables_.by_deadline;
  const auto any_due = [&] {
    return !deadlines.empty() && deadlines.begin()->first <= expiry_cutoff_;
  };
  const int entries = std::min(expiry_entries_left_, kExpiryEntriesPerTurn);
  for (int entry = 0; entry < entries && any_due(); ++entry) {
    logpb::LeaseExpiry expiry;
    while (expiry.leases_size() < kExpiriesPerEntry && any_due()) {
      const int64_t id = deadlines.begin()->second;
      Tracked& tracked = tables_.by_id.at(id);
      if (!std::exchange(tracked.expired, true)) meter::leases_expired.Add();
      SetDeadline(id, tracked, retry_at);
      // A revocation that takes many turns may be under way.
      const Lease* due = leases_.Find(id);
      if (due == nullptr) continue;
      logpb::LeaseExpiry::Lease* lease = expiry.add_leases();
      lease->set_id(id);
      lease->set_grant_index(due->grant_index);
    }
    raft_.Propose(Entry::kLeaseExpiryFieldNumber, expiry);
  }
  expiry_entries_left_ = any_due() ? expiry_entries_left_ - entries : 0;
}

TimePoint LeaseKeeper::TickCheckpoints(TimePoint now) {
  if (!checkpoint_from_ && !untracked_from_ && now >= next_checkpoint_) {
    checkpoint_from_ = kLowestId;
    checkpoint_resumes_at_ = TimePoint::min();
    next_checkpoint_ = TimePoint::max();
  }
  if (checkpoint_from_ && now >= checkpoint_resumes_at_) CheckpointSlice(now);
  if (!checkpoints_.empty()) ProposeCheckpoints();
  return checkpoint_from_ ? checkpoint_resumes_at_ : next_checkpoint_;
}

void LeaseKeeper::CheckpointSlice(TimePoint now) {
  const auto end = tables_.by_id.end();
  auto next = tables_.by_id.lower_bound(*checkpoint_from_);
  int taken = 0;
  for (size_t seen = 0; next != end && seen < kSlice && taken < kCheckpointsPerEntry;
       ++next, ++seen) {
    auto& [id, tracked] = *next;
    const Lease* lease = leases_.Find(id);
    if (lease == nullptr || seconds(lease->ttl) <= config_.lease_checkpoint_interval) continue;
    next_checkpoint_ = std::min(next_checkpoint_, now + config_.lease_checkpoint_interval);
    const int64_t left = std::chrono::ceil<seconds>(tracked.deadline - now).count();
    const bool being_cleared = now < tracked.clear_again_at;
    if (tracked.expired || being_cleared || left <= 0 || left >= lease->ttl) continue;
    tracked.checkpointed = true;
    checkpoints_.emplace_back(id, left);
    ++taken;
  }
  checkpoint_from_ = next == end ? std::nullopt : std::optional(next->first);
  if (taken > 0) checkpoint_resumes_at_ = now + kRetryDelay;
}

void LeaseKeeper::ProposeCheckpoints() {
  pb::LeaseCheckpointRequest request;
  for (size_t i = 0; i < checkpoints_.size(); ++i) {
    pb::LeaseCheckpoint* checkpoint = request.add_checkpoints();
    checkpoint->set_id(checkpoints_[i].first);
    checkpoint->set_remaining_ttl(checkpoints_[i].second);
    if (request.checkpoints_size() == kCheckpointsPerEntry || i + 1 == checkpoints_.size()) {
      request.set_applied_index(store_.progress().applied_index);
      raft_.Propose(Entry::kLeaseCheckpointFieldNumber, request);
      request.Clear();
    }
  }
  checkpoints_.clear();
}

}  // namespace bulkhead::applier
