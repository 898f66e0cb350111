#include "daemons/proxy/upstream/upstream.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "shared/api/parse.h"
#include "shared/base/log.h"
#include "shared/base/wire.h"
#include "shared/tls/trust.h"

namespace bulkhead::proxy {
namespace {

using std::chrono::milliseconds;
using State = dial::Channel::State;

constexpr Duration kConnectionPoll = milliseconds(5);
// How long a member that is being dialled is preferred to one that is connected.
constexpr Duration kFailoverDelay = milliseconds(1000);
// After this a call is made without a connection, so that gRPC fails it with the cause.
constexpr Duration kConnectionWaitMax = milliseconds(3000);
// What a member may send on a stream that is not being read.
constexpr int kStreamWindowBytes = 512 << 10;

}  // namespace

etcdserverpb::ResponseHeader HeaderOf(std::string_view response) {
  etcdserverpb::ResponseHeader header;
  wire::Field first;
  if (!wire::TakeField(response, first) || first.number != 1 || !ParseMessage(first.bytes, header))
    header.Clear();
  return header;
}

Upstream::Upstream(EventLoop& loop, const Options& options, dial::Credentials credentials)
    : loop_(loop),
      options_(options),
      credentials_(std::move(credentials)),

      waiting_timer_(loop, [this] { LaunchWaiting(); }) {
  std::thread([this] {
    while (const auto completion = queue_.Wait(TimePoint::max()))
      loop_.Post([this, completion = *completion] { queue_.Run(completion); });
  }).detach();
}

dial::Channel Upstream::Dial(const Url& url) const {
  dial::Channel channel(url.GrpcTarget(),
                        {.tls = credentials_.For(url),
                         .send_bytes_max = options_.max_send_bytes,
                         .receive_bytes_max = options_.max_recv_bytes,
                         .stream_window_bytes = kStreamWindowBytes,
                         .dns_lookup_interval_min = std::chrono::seconds(1),
                         .keepalive_time = options_.dial_keepalive_time,
                         .keepalive_timeout = options_.dial_keepalive_timeout,
                         .keepalive_without_calls = options_.permit_without_stream});
  channel.Connect();
  return channel;
}

void Upstream::SetEndpoints(const std::vector<Url>& urls) {
  const std::string used = members_.empty() ? urls.front().text : current().text;
  const std::vector<Member> old = std::exchange(members_, {});
  current_ = 0;
  for (const Url& url : urls) {
    const auto known =
        std::ranges::find_if(old, [&](const Member& each) { return each.url.text == url.text; });
    if (url.text == used) current_ = members_.size();
    if (known == old.end()) log::Info("added an endpoint", {{"endpoint", url.text}});
    members_.push_back({url, known == old.end() ? Dial(url) : known->channel});
  }
  if (current().text != used) EndCallsForFailover();
}

void Upstream::SetCredentials(dial::Credentials credentials) {
  const bool authority_removed = !credentials.trust()->HasAllAuthoritiesOf(*credentials_.trust());
  credentials_ = std::move(credentials);
  for (Member& member : members_) member.channel = Dial(member.url);
  ++epoch_;
  // Lasting streams would keep their connection to a member that may no longer be trusted.
  if (authority_removed) EndCallsForFailover();
}

// Also starts a new epoch if the connection in use is lost. No loss is missed: a channel does not
// reconnect until it is polled here or given a call, and every failed call polls it here.
bool Upstream::IsConnected(size_t member) {
  const bool connected = members_[member].channel.Connect() == State::kReady;
  if (!connected && member == current_) ++epoch_;
  return connected;
}

void Upstream::FailOver() {
  for (size_t step = 1; step < members_.size(); ++step) {
    const size_t next = (current_ + step) % members_.size();
    if (!IsConnected(next)) continue;
    log::Warn("turning to another member",
              {{"from", current().text}, {"to", members_[next].url.text}});
    current_ = next;
    return EndCallsForFailover();
  }
}

void Upstream::EndCallsForFailover() {
  ++epoch_;
  ending_.splice(ending_.end(), end_on_failover_);
  // Deferred, because the calls' callbacks may call back into this class.
  loop_.Defer([this] {
    while (!ending_.empty()) {
      UpstreamCall& call = ending_.front();
      ending_.pop_front();
      call.Abort(absl::UnavailableError("bulkhead: the proxy has turned to another member"));
    }
  });
}

// A call is given only to a live connection, so that a dead member does not fail calls that another
// member could serve.
void Upstream::Launch(UpstreamCall& call) {
  if (waiting_.empty() && IsConnected(current_)) return Start(call);
  waiting_.push_back(call);
  if (waiting_timer_.running()) return;
  waiting_since_ = loop_.now();
  waiting_timer_.StartAfter({});
}

void Upstream::Start(UpstreamCall& call) {
  if (call.on_failover() == OnFailover::kEnd) end_on_failover_.push_back(call);
  call.Start(members_[current_].channel, queue_);
}

void Upstream::LaunchWaiting() {
  const Duration waited = loop_.now() - waiting_since_;
  const State state = members_[current_].channel.Connect();
  if (state == State::kFailed || (state != State::kReady && waited > kFailoverDelay)) FailOver();
  if (!IsConnected(current_) && waited < kConnectionWaitMax)
    return waiting_timer_.StartAfter(kConnectionPoll);
  while (!waiting_.empty()) {
    UpstreamCall& call = waiting_.front();
    waiting_.pop_front();
    Start(call);
  }
}

void Upstream::NoteResponse(std::string_view response) {
  const etcdserverpb::ResponseHeader header = HeaderOf(response);
  if (header.revision() != 0) header_ = header;
  revision_max_ = std::max(revision_max_, header.revision());
}

}  // namespace bulkhead::proxy
