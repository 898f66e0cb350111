#include "daemons/raft/etcd/client.h"

#include <algorithm>
#include <utility>

#include "daemons/raft/dial/source_address.h"

namespace bulkhead::raft::etcd {
namespace {

// etcd closes a connection that is idle for five seconds.
constexpr Duration kIdleMax = std::chrono::seconds(2);

}  // namespace

Dialling::Dialling(EventLoop& event_loop, const Config& config)
    : loop(event_loop),
      resolver(event_loop, net::LookUpHost),
      options{.timeout = std::chrono::seconds(1) + config.election_timeout,
              .source = SourceAddress(config)} {}

std::unique_ptr<HttpCall> Client::Open(HttpRequest request) {
  if (urls_.empty()) return nullptr;
  const absl::StatusOr<Url> url = Url::Parse(urls_[url_ % urls_.size()]);
  if (!url.ok() || (url->is_secure() && !dialling_.tls)) return nullptr;
  ConnectOptions options = dialling_.options;
  options.first_address = url_ / urls_.size();
  AddCommonHeaders(request);
  return std::make_unique<HttpCall>(dialling_.loop, dialling_.resolver, *url, options,
                                    url->is_secure() ? &*dialling_.tls : nullptr,
                                    std::move(request));
}

void Client::AddCommonHeaders(HttpRequest& request) const {
  request.headers.insert(request.headers.end(), headers_.begin(), headers_.end());
}

void Client::Ask(HttpRequest request, Done done) {
  if (waiting_.size() >= kWaitingMax || waiting_bytes_ >= kWaitingBytesMax) return;
  waiting_bytes_ += request.body.size();
  waiting_.push_back({std::move(request), std::move(done)});
  StartWaiting();
}

void Client::StartWaiting() {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    const auto idle = std::ranges::find_if(connections_, [this](const Connection& each) {
      return !each.done && each.call->CanRepeat() &&
             dialling_.loop.now() - each.idle_since < kIdleMax;
    });
    if (idle == connections_.end() && connections_.size() >= kConnectionsMax) return;
    Waiting& next = waiting_.front();
    waiting_bytes_ -= next.request.body.size();
    if (idle != connections_.end()) {
      AddCommonHeaders(next.request);
      idle->call->Begin(std::move(next.request));
      idle->done = std::move(next.done);
    } else if (std::unique_ptr<HttpCall> call = Open(std::move(next.request))) {
      connections_.push_back({std::move(call), std::move(next.done)});
    }
  }
}

void Client::Poll() {
  const TimePoint now = dialling_.loop.now();
  for (Connection& connection : connections_) {
    if (!connection.done || !connection.call->ended()) continue;
    if (*connection.done) (*connection.done)(*connection.call);
    connection.done.reset();
    connection.idle_since = now;
  }
  connections_.remove_if([now](const Connection& each) {
    return !each.done && (!each.call->CanRepeat() || now - each.idle_since >= kIdleMax);
  });
  StartWaiting();
}

void Client::Clear() {
  waiting_.clear();
  waiting_bytes_ = 0;
  connections_.clear();
}

}  // namespace bulkhead::raft::etcd
