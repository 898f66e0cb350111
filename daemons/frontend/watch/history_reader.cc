#include "daemons/frontend/watch/history_reader.h"

#include <cstring>
#include <utility>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/base/check.h"

namespace bulkhead::frontend {
namespace {

constexpr Duration kRetryPause = std::chrono::milliseconds(10);

void Encode(const KeyCover& cover, google::protobuf::RepeatedPtrField<ipcpb::History::Range>& out) {
  for (const auto& [begin, end] : cover.ranges()) {
    ipcpb::History::Range& range = *out.Add();
    range.set_begin(begin);
    range.set_end(end);
  }
}

}  // namespace

bool Interest::Add(const Watcher& watcher) {
  const WatchGroup& group = *watcher.group;
  const bool needs_more_prev_kvs = watcher.prev_kv && prev_kvs.Add(group.key(), group.range_end());
  return keys.Add(group.key(), group.range_end()) || needs_more_prev_kvs;
}

// There are only a few readers, and each serves many clients, so none queues behind a client.
HistoryReader::HistoryReader(EventLoop& loop, RequestTable& requests, Audience& audience,
                             Options options)
    : audience_(audience),
      options_(options),
      request_(
          requests, [this](const Reply& reply) { OnReply(reply); }, nullptr, Urgency::kUrgent),
      retry_timer_(loop, [this] { Ask(); }) {}

void HistoryReader::Start(int64_t first_revision, int64_t last_revision) {
  CHECK(first_revision > 0);
  Stop();
  first_revision_ = first_revision;
  last_revision_ = last_revision;
  Ask();
}

void HistoryReader::Stop() {
  request_.Abandon();
  retry_timer_.Cancel();
  first_revision_ = 0;
  next_change_ = 0;
  std::string().swap(kept_);
}

void HistoryReader::Ask() {
  ipcpb::History history;
  const Interest& interest = audience_.interest();
  Encode(interest.keys, *history.mutable_ranges());
  Encode(interest.prev_kvs, *history.mutable_prev_kv_ranges());
  history.set_first_revision(first_revision_);
  history.set_first_change(next_change_);
  history.set_last_revision(last_revision_);
  history.set_is_gap(options_.is_gap);
  const absl::Status status = request_.Start(Route::kLocalQuery, ipcpb::Query::kHistoryFieldNumber,
                                             history.SerializeAsString());
  if (!status.ok()) retry_timer_.StartAfter(kRetryPause);
}

void HistoryReader::OnReply(const Reply& reply) {
  // The member is overloaded, or it has diverged and so ends its watch streams.
  if (!reply.status.ok()) return retry_timer_.StartAfter(kRetryPause);
  ipc::HistoryPage page{};
  CHECK(reply.is_last && reply.bytes.size() >= sizeof page);
  std::memcpy(&page, reply.bytes.data(), sizeof page);
  const std::string_view events = reply.bytes.substr(sizeof page);
  if (first_revision_ < page.compact_revision) {
    Stop();
    return audience_.OnCompacted(page.compact_revision);
  }
  if (page.next_change == 0) {
    std::string whole = std::move(kept_);
    Stop();
    return audience_.OnRevisions(page, whole.empty() ? events : whole.append(events));
  }
  CHECK(page.next_revision == first_revision_);
  next_change_ = static_cast<uint32_t>(page.next_change);
  Keep(events);
  if (kept_.size() > options_.revision_bytes_max)
    audience_.OnOverflow(first_revision_, std::exchange(kept_, {}));
  if (is_inside_revision()) Ask();
}

void HistoryReader::Keep(std::string_view events) {
  for (std::string_view rest = events; const auto event = ipc::TakeEvent(rest); events = rest) {
    if (audience_.Wants(*event)) kept_.append(events.substr(0, events.size() - rest.size()));
  }
}

}  // namespace bulkhead::frontend
