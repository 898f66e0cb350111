#include "daemons/proxy/services/watch_stream.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "proto/etcd/kv.pb.h"
#include "shared/api/request.h"
#include "shared/net/refusals.h"
#include "shared/watch/encoding.h"

namespace bulkhead::proxy {
namespace {

namespace pb = etcdserverpb;
using watch::kNoWatcher;

constexpr size_t kWatchersMax = 1'000'000;
// The limit on private feeds for one stream.
constexpr size_t kCatchUpsMax = 8;
// Copies of a create request's keys during its check: in the request, the WatchSpec and the Txn.
constexpr size_t kCheckCopies = 3;

size_t WeightOf(const WatchSpec& spec) { return watch::WeightOf(spec.key, spec.range_end); }

// Whether the watcher may be sent its feed's revision as progress: it has had every event up to
// that revision, and has not been told of a later revision.
bool IsCaughtUp(const Watcher& watcher) {
  return watcher.feed && watcher.feed->is_shared() &&
         watcher.next_revision - 1 <= watcher.feed->revision() &&
         watcher.start_revision <= watcher.feed->revision();
}

}  // namespace

WatchStream::WatchStream(WatchHub& hub, net::Call& call)
    : hub_(hub),
      call_(call),
      caller_{.token = Caller::Of(call).token},
      connection_weight_(call.account() == nullptr ? own_weight_ : call.account()->State<size_t>()),
      check_(hub.upstream, OnFailover::kEnd),
      check_charge_(call.account()),
      progress_timer_(std::make_shared<Timer>(hub.upstream.loop(), [this] { ReportProgress(); })) {
  if (Caller::Of(call).requires_leader) hub_.leader_guard.Add(call_);
}

WatchStream::~WatchStream() {
  hub_.leader_guard.Remove(call_);
  for (auto& [id, watcher] : watchers_) {
    hub_.watcher_weight -= WeightOf(watcher.spec);
    connection_weight_ -= WeightOf(watcher.spec);
    Feed::Remove(watcher);
  }
}

void WatchStream::OnMessage(std::string_view message) {
  pb::WatchRequest request;
  if (const absl::Status status = ParseRequest(message, request); !status.ok()) return Fail(status);
  if (request.has_create_request()) {
    creating_.Swap(request.mutable_create_request());
    check_charge_.Set(kCheckCopies * message.size());
    Check();
  }
  if (request.has_cancel_request()) Cancel(request.cancel_request().watch_id(), "");
  if (request.has_progress_request()) AskProgress();
  PauseIfBusy();
}

void WatchStream::OnRoom() {
  for (const int64_t id : catching_up_) watchers_.at(id).feed->Pause(false);
  StartCatchUps();
  PauseIfBusy();
}

void WatchStream::PauseIfBusy() { call_.PauseReading(check_.active() || !call_.HasRoom()); }

// Before a watcher joins a feed, a member checks that its caller may read the range. A member
// checks permissions even for the branch of a Txn that it does not take, so this Txn reads nothing.
// Its answer also gives the current revision.
void WatchStream::Check() {
  spec_ = {.key = std::string(watch::KeyOf(creating_)), .range_end = creating_.range_end()};
  hub_.keys.AddPrefix(spec_.key, spec_.range_end);
  pb::TxnRequest txn;
  pb::RangeRequest& range = *txn.add_failure()->mutable_request_range();
  range.set_key(spec_.key);
  range.set_range_end(spec_.range_end);
  range.set_serializable(true);
  check_.Ask(
      kTxnPath, caller_, txn.SerializeAsString(),
      [this](const absl::Status& status, std::string_view answer) { OnChecked(status, answer); });
}

void WatchStream::OnChecked(const absl::Status& status, std::string_view answer) {
  const std::optional<std::string> refusal = watch::DescribeRefusal(status);
  if (!refusal) return Fail(status);
  pb::TxnResponse txn;
  const bool answered = status.ok() && ParseMessage(answer, txn);
  Create(*refusal, (answered ? txn.header() : hub_.upstream.header()).revision());
  creating_ = {};
  check_charge_.Set(0);
  PauseIfBusy();
}

void WatchStream::Create(const std::string& refusal, int64_t revision) {
  pb::WatchResponse response;
  response.set_created(true);
  response.set_cancel_reason(
      watch::FindFault(creating_, refusal, watchers_.contains(creating_.watch_id())));
  WatchSpec spec = std::move(spec_);  // Frees its keys even if the watch is refused.
  const size_t weight = WeightOf(spec);
  if (response.cancel_reason().empty() &&
      !net::WithinShare(connection_weight_, hub_.watcher_weight + weight - 1, kWatchersMax)) {
    const absl::Status status = absl::ResourceExhaustedError("bulkhead: too many watchers");
    response.set_cancel_reason(std::string(net::Refusal("watchers", status).message()));
  }
  if (!response.cancel_reason().empty()) {
    response.set_canceled(true);
    return Send(revision, kNoWatcher, response);
  }
  hub_.watcher_weight += weight;
  connection_weight_ += weight;

  const int64_t id = watch::ChooseId(creating_.watch_id(), watchers_, next_id_);
  Watcher& watcher = watchers_[id];
  watcher.Read(creating_);
  watcher.client = this;
  watcher.id = id;
  watcher.spec = std::move(spec);
  watcher.spec.no_put = watcher.progress_notify && watcher.no_put;
  watcher.spec.no_delete = watcher.progress_notify && watcher.no_delete;
  auto shared = hub_.shared_feeds.find({caller_, watcher.spec});
  // A feed that is ahead of the member may date from before a restore, and would skip the revisions
  // that the cluster then reuses. It keeps its watchers, but takes no more.
  if (shared != hub_.shared_feeds.end() && shared->second->revision() > revision &&
      !shared->second->IsConfirmed()) {
    hub_.shared_feeds.erase(std::exchange(shared, hub_.shared_feeds.end()));
  }
  if (shared != hub_.shared_feeds.end()) revision = std::max(revision, shared->second->revision());
  watcher.start_revision = creating_.start_revision();
  watcher.next_revision = watcher.start_revision == 0 ? revision + 1 : watcher.start_revision;
  Send(revision, id, response);

  if (watcher.next_revision <= revision) {
    Lag(watcher);
  } else if (shared != hub_.shared_feeds.end()) {
    shared->second->Add(watcher);
  } else {
    std::make_shared<Feed>(hub_, caller_, watcher.spec, revision, /*is_shared=*/true)->Add(watcher);
  }
}

void WatchStream::Cancel(int64_t id, const std::string& reason) {
  const auto found = watchers_.find(id);
  if (found == watchers_.end()) return;
  hub_.watcher_weight -= WeightOf(found->second.spec);
  connection_weight_ -= WeightOf(found->second.spec);
  if (!found->second.feed) lagging_.remove(id);
  Detach(found->second);
  watchers_.erase(found);
  pb::WatchResponse response;
  response.set_canceled(true);
  response.set_cancel_reason(reason);
  Send(std::max(revision_, hub_.upstream.header().revision()), id, response);
  StartCatchUps();
}

void WatchStream::Detach(Watcher& watcher) {
  catching_up_.erase(watcher.id);
  Feed::Remove(watcher);
}

void WatchStream::Lag(Watcher& watcher) {
  Detach(watcher);
  lagging_.push_back(watcher.id);
  StartCatchUps();
}

void WatchStream::StartCatchUps() {
  for (; !lagging_.empty() && catching_up_.size() < kCatchUpsMax && call_.HasRoom();
       lagging_.pop_front()) {
    Watcher& watcher = watchers_.at(lagging_.front());
    catching_up_.insert(watcher.id);
    // A feed that began in the future would never hear that it has caught up.
    const int64_t revision = watcher.next_revision == watcher.start_revision
                                 ? std::min(watcher.next_revision - 1, revision_)
                                 : watcher.next_revision - 1;
    std::make_shared<Feed>(hub_, caller_, watcher.spec, revision, /*is_shared=*/false)
        ->Add(watcher);
  }
}

void WatchStream::Offer(Watcher& watcher, std::string_view header, std::string_view events,
                        int64_t last_revision) {
  const bool is_shared = watcher.feed->is_shared();
  if (is_shared && !events.empty() && !call_.HasRoom()) return Lag(watcher);
  watcher.next_revision = last_revision + 1;
  if (events.empty()) return;
  revision_ = std::max(revision_, last_revision);
  if (watcher.fragment) {
    watch::WriteFragments(call_, header, watcher.id, events,
                          hub_.upstream.options().MessageBytesMax());
  } else {
    watch::WriteResponse(call_, header, watcher.id, {}, events);
  }
  if (is_shared || call_.HasRoom()) return;
  // A watcher that never catches up must not keep the other lagging watchers from their turn.
  if (!lagging_.empty()) return Lag(watcher);
  watcher.feed->Pause(true);
}

void WatchStream::OnProgressNotify(const Watcher& watcher) {
  if (watcher.progress_notify && IsCaughtUp(watcher) && call_.HasRoom())
    Send(watcher.feed->revision(), watcher.id);
}

void WatchStream::OnCaughtUp(const Watcher& watcher) {
  catching_up_.erase(watcher.id);
  StartCatchUps();
}

// The watcher's id stays taken until the client cancels it.
void WatchStream::OnCanceled(Watcher& watcher, const pb::WatchResponse& cause) {
  Detach(watcher);
  pb::WatchResponse response;
  response.set_canceled(true);
  response.set_compact_revision(cause.compact_revision());
  response.set_cancel_reason(cause.cancel_reason());
  Send(cause.header().revision(), watcher.id, response);
  StartCatchUps();
}

void WatchStream::AskProgress() {
  progress_again_ = !progress_ticket_.expired() || progress_timer_->running();
  if (progress_again_ || !lagging_.empty() || !catching_up_.empty()) return;
  // Released by the last feed to hear from its member.
  const std::shared_ptr<void> ticket(this, [weak = std::weak_ptr(progress_timer_)](void* /*self*/) {
    if (const auto timer = weak.lock()) timer->StartAfter({});
  });
  progress_ticket_ = ticket;
  std::set<Feed*> feeds;
  for (const auto& [id, watcher] : watchers_) {
    if (watcher.feed && feeds.insert(watcher.feed.get()).second) watcher.feed->AskProgress(ticket);
  }
}

void WatchStream::ReportProgress() {
  const auto is_ready = [](const auto& entry) { return IsCaughtUp(entry.second); };
  if (!watchers_.empty() && std::ranges::all_of(watchers_, is_ready) && call_.HasRoom()) {
    int64_t common = INT64_MAX;
    for (const auto& [id, watcher] : watchers_) common = std::min(common, watcher.feed->revision());
    if (common >= revision_) {
      Send(common, kNoWatcher);
    } else {
      // A busy feed has run ahead, so a common revision would go backwards for the client. Report
      // each watcher's own.
      for (const auto& [id, watcher] : watchers_) {
        if (id != kNoWatcher) Send(watcher.feed->revision(), id);
      }
    }
  }
  if (progress_again_) AskProgress();
}

void WatchStream::Send(int64_t revision, int64_t id, const pb::WatchResponse& rest) {
  revision_ = std::max(revision_, revision);
  pb::ResponseHeader header = hub_.upstream.header();
  header.set_revision(revision);
  std::string encoded;
  watch::EncodeHeader(header, encoded);
  watch::WriteResponse(call_, encoded, id, rest.SerializeAsString(), {});
}

}  // namespace bulkhead::proxy
