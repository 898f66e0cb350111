#include "daemons/proxy/upstream/upstream.h"

#include <grpcpp/create_channel.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "daemons/proxy/upstream/rpc_state.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"
#include "shared/base/wire.h"
#include "shared/tls/trust.h"

namespace bulkhead::proxy {
namespace {

using std::chrono::milliseconds;

constexpr Duration kConnectionPoll = milliseconds(5);
// How long a member that is being dialled is preferred to one that is connected.
constexpr Duration kFailoverDelay = milliseconds(1000);
// After this a call is made without a connection, so that gRPC fails it with the cause.
constexpr Duration kConnectionWaitMax = milliseconds(3000);
// What a member may send on a stream that is not being read.
constexpr int kStreamWindowBytes = 512 << 10;

int Millis(Duration duration) {
  return static_cast<int>(std::clamp<int64_t>(duration / milliseconds(1), 1, INT32_MAX));
}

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
      queue_(std::make_unique<grpc::CompletionQueue>()),
      waiting_timer_(loop, [this] { LaunchWaiting(); }) {
  std::thread([this] {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      loop_.Post([tag, ok] { (*std::unique_ptr<Completion>(static_cast<Completion*>(tag)))(ok); });
    }
  }).detach();
}

Upstream::~Upstream() = default;

std::shared_ptr<grpc::Channel> Upstream::Dial(const Url& url) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxSendMessageSize(options_.max_send_bytes);
  arguments.SetMaxReceiveMessageSize(options_.max_recv_bytes);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kStreamWindowBytes);
  if (options_.dial_keepalive_time != Duration{}) {
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, Millis(options_.dial_keepalive_time));
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Millis(options_.dial_keepalive_timeout));
    arguments.SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, options_.permit_without_stream);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  auto channel = grpc::CreateCustomChannel(url.GrpcTarget(), credentials_.For(url), arguments);
  channel->GetState(/*try_to_connect=*/true);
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
  if (current().text != used) EndMovable();
}

void Upstream::SetCredentials(dial::Credentials credentials) {
  const bool authority_removed = !credentials.trust()->HasAllAuthoritiesOf(*credentials_.trust());
  credentials_ = std::move(credentials);
  for (Member& member : members_) member.channel = Dial(member.url);
  ++epoch_;
  // Lasting streams would keep their connection to a member that may no longer be trusted.
  if (authority_removed) EndMovable();
}

// A channel that has lost its connection makes no other until it is asked here or given a call, and
// a call that fails asks here too. So no loss goes unseen.
bool Upstream::IsConnected(size_t member) {
  const bool connected =
      members_[member].channel->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY;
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
    return EndMovable();
  }
}

void Upstream::EndMovable() {
  ++epoch_;
  for (Rpc::State* state : std::exchange(movable_, {})) {
    loop_.Defer([state = state->shared_from_this()] {
      if (state->over) return;
      state->context.TryCancel();
      state->End(absl::UnavailableError("bulkhead: the proxy has turned to another member"));
    });
  }
}

// A call is given only to a live connection, so a dead member fails none that it never had.
void Upstream::Launch(const std::shared_ptr<Rpc::State>& state) {
  if (waiting_.empty() && IsConnected(current_)) return state->Start(members_[current_].channel);
  waiting_.push_back(state);
  if (waiting_timer_.running()) return;
  waiting_since_ = loop_.now();
  waiting_timer_.StartAfter({});
}

void Upstream::LaunchWaiting() {
  const Duration waited = loop_.now() - waiting_since_;
  const grpc_connectivity_state state = members_[current_].channel->GetState(true);
  if (state == GRPC_CHANNEL_TRANSIENT_FAILURE ||
      (state != GRPC_CHANNEL_READY && waited > kFailoverDelay))
    FailOver();
  if (!IsConnected(current_) && waited < kConnectionWaitMax) {
    std::erase_if(waiting_, [](const auto& call) { return call.expired(); });
    return waiting_timer_.StartAfter(kConnectionPoll);
  }
  for (const auto& weak : std::exchange(waiting_, {})) {
    if (const auto call = weak.lock(); call && !call->over) call->Start(members_[current_].channel);
  }
}

void Upstream::NoteHeader(std::string_view response) {
  const etcdserverpb::ResponseHeader header = HeaderOf(response);
  if (header.revision() != 0) header_ = header;
  revision_max_ = std::max(revision_max_, header.revision());
}

}  // namespace bulkhead::proxy
