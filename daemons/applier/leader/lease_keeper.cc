#include "daemons/applier/leader/lease_keeper.h"

#include <algorithm>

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
constexpr int kCheckpointsPerEntry = 1000;

// The longest TTL is nearly all that a TimePoint can hold.
TimePoint SaturatingAdd(TimePoint start, int64_t ttl) {
  const TimePoint limit = TimePoint::max() - seconds(1);
  const Duration length = seconds(std::max<int64_t>(ttl, 0));
  return start > limit - length ? limit : start + length;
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
    leading_term_ = term;
    needs_barrier_ = term != 0 && !seen_role_;
  }
  seen_role_ = true;
  UpdateActive();
}

void LeaseKeeper::OnApplied(uint64_t barrier_token) {
  for (const Leases::Update& update : leases_.updates()) OnUpdate(update);
  if (barrier_ && barrier_->token == barrier_token) {
    if (active_) Expire(barrier_->first_proposed);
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
  retry_held_ = true;
  // Clients could renew nothing while there was no leader, so each lease starts again.
  const TimePoint start = host_.Now() + config_.election_timeout;
  for (const auto& [id, lease] : leases_.all()) Track(id, lease, start);
}

void LeaseKeeper::Deactivate() {
  active_ = false;
  barrier_.reset();
  tracked_.clear();
  deadlines_.clear();
  checkpoints_.clear();
  next_checkpoint_ = TimePoint::max();
}

void LeaseKeeper::Track(int64_t id, const Lease& lease, TimePoint start) {
  Tracked& tracked = tracked_[id];
  tracked.checkpointed = lease.remaining_ttl > 0;
  SetDeadline(id, tracked,
              SaturatingAdd(start, tracked.checkpointed ? lease.remaining_ttl : lease.ttl));
  if (config_.lease_checkpoint && next_checkpoint_ == TimePoint::max() &&
      seconds(lease.ttl) > config_.lease_checkpoint_interval) {
    next_checkpoint_ = start + config_.lease_checkpoint_interval;
  }
}

void LeaseKeeper::SetDeadline(int64_t id, Tracked& tracked, TimePoint deadline) {
  deadlines_.erase({tracked.deadline, id});
  tracked.deadline = deadline;
  deadlines_.emplace(deadline, id);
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
  const auto found = tracked_.find(id);
  if (found == tracked_.end()) return;
  deadlines_.erase({found->second.deadline, id});
  tracked_.erase(found);
  retry_held_ = true;
}

void LeaseKeeper::OnCheckpointed(int64_t id, const Lease& lease) {
  const auto found = tracked_.find(id);
  if (found == tracked_.end()) return;
  // A checkpoint that we did not expect was overtaken by a renewal. Left in place, it would let the
  // next leader cut this lease short.
  if (lease.remaining_ttl > 0 && !found->second.checkpointed) checkpoints_.emplace_back(id, 0);
  found->second.checkpointed = lease.remaining_ttl > 0;
  if (lease.remaining_ttl == 0) retry_held_ = true;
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
  if (call.kind != Call::Kind::kKeepAlive) {
    Describe(call, response_);
  } else if (!Renew(call.id, response_)) {
    return false;
  }
  raft_.Send(ipc::RoutedResult{call.from.session, call.from.request, call.from.caller, 0},
             {response_});
  return true;
}

bool LeaseKeeper::Renew(int64_t id, std::string& response) {
  const Lease* lease = leases_.Find(id);
  if (lease == nullptr) return true;
  Tracked& tracked = tracked_.at(id);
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

void LeaseKeeper::Describe(const Call& call, std::string& response) {
  using Response = pb::LeaseTimeToLiveResponse;
  const Lease* lease = leases_.Find(call.id);
  if (lease == nullptr) {
    wire::AppendNumber(response, Response::kTTLFieldNumber, static_cast<uint64_t>(-1));
    return;
  }
  const Tracked& tracked = tracked_.at(call.id);
  const int64_t left = std::chrono::floor<seconds>(tracked.deadline - host_.Now()).count();
  if (!tracked.expired && left > 0) wire::AppendNumber(response, Response::kTTLFieldNumber, left);
  wire::AppendNumber(response, Response::kGrantedTTLFieldNumber, lease->ttl);
  if (call.kind != Call::Kind::kTimeToLiveWithKeys) return;
  store_.ForEachLeaseKey(call.id, [&](std::string_view key) {
    wire::AppendBytes(response, Response::kKeysFieldNumber, key);
  });
}

std::vector<int64_t> LeaseKeeper::List() const {
  std::vector<int64_t> ids;
  ids.reserve(leases_.all().size());
  if (active_) {
    for (const auto& [deadline, id] : deadlines_) ids.push_back(id);
  } else {
    for (const auto& [id, lease] : leases_.all()) ids.push_back(id);
    std::sort(ids.begin(), ids.end());
  }
  return ids;
}

TimePoint LeaseKeeper::Tick(TimePoint now) {
  if (leading_term_ == 0) return TimePoint::max();
  if (std::exchange(retry_held_, false)) {
    std::erase_if(held_, [this](const Call& call) { return Serve(call); });
  }
  if (now >= next_checkpoint_) TakeCheckpoints(now);
  if (!checkpoints_.empty()) ProposeCheckpoints();
  return std::min(TickBarrier(now), next_checkpoint_);
}

TimePoint LeaseKeeper::TickBarrier(TimePoint now) {
  if (!barrier_) {
    const TimePoint soonest = deadlines_.empty() ? TimePoint::max() : deadlines_.begin()->first;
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

void LeaseKeeper::Expire(TimePoint cutoff) {
  const TimePoint retry_at = host_.Now() + kRetryDelay;
  const auto any_due = [&] { return !deadlines_.empty() && deadlines_.begin()->first <= cutoff; };
  for (int entries = 0; entries < kExpiryEntriesPerBarrier && any_due(); ++entries) {
    logpb::LeaseExpiry expiry;
    while (expiry.leases_size() < kExpiriesPerEntry && any_due()) {
      const int64_t id = deadlines_.begin()->second;
      Tracked& tracked = tracked_.at(id);
      if (!std::exchange(tracked.expired, true)) meter::leases_expired.Add();
      SetDeadline(id, tracked, retry_at);
      logpb::LeaseExpiry::Lease* lease = expiry.add_leases();
      lease->set_id(id);
      lease->set_grant_index(leases_.Find(id)->grant_index);
    }
    raft_.Propose(Entry::kLeaseExpiryFieldNumber, expiry);
  }
}

void LeaseKeeper::TakeCheckpoints(TimePoint now) {
  next_checkpoint_ = TimePoint::max();
  for (const auto& [deadline, id] : deadlines_) {
    const int64_t ttl = leases_.Find(id)->ttl;
    if (seconds(ttl) <= config_.lease_checkpoint_interval) continue;
    next_checkpoint_ = now + config_.lease_checkpoint_interval;
    Tracked& tracked = tracked_.at(id);
    const int64_t left = std::chrono::ceil<seconds>(deadline - now).count();
    const bool being_cleared = now < tracked.clear_again_at;
    if (tracked.expired || being_cleared || left <= 0 || left >= ttl) continue;
    tracked.checkpointed = true;
    checkpoints_.emplace_back(id, left);
  }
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
