#include "daemons/proxy/tcp_gateway.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <iterator>
#include <string>
#include <thread>
#include <tuple>
#include <utility>

#include "daemons/proxy/endpoints/endpoints.h"
#include "shared/base/log.h"
#include "shared/base/status.h"

namespace bulkhead::proxy {
namespace {

constexpr size_t kTunnelsMax = 50'000;
constexpr size_t kSpareFiles = 32;
// All that a tunnel holds for one direction, and only while the receiver is slow.
constexpr size_t kChunkBytes = 32 << 10;
constexpr int kChunksPerTurnMax = 16;
constexpr uint32_t kEvents = EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET;
constexpr Duration kConnectTimeout = std::chrono::seconds(3);
constexpr Duration kLookUpPause = std::chrono::seconds(10);
constexpr Duration kWarningInterval = std::chrono::seconds(10);
constexpr int kKeepAliveSeconds = 30;

// Keep-alive probes free the tunnels of hosts that have vanished.
void Tune(const Fd& socket) {
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  for (const int option : {TCP_KEEPIDLE, TCP_KEEPINTVL})
    setsockopt(socket.get(), IPPROTO_TCP, option, &kKeepAliveSeconds, sizeof kKeepAliveSeconds);
}

std::vector<SocketAddress> LookUp(Url url, const std::vector<std::string>& dns_servers) {
  if (url.is_unix() || dns_servers.empty()) return AddressesOf(url);
  std::vector<SocketAddress> addresses;
  auto resolver = discovery::Resolver::Open(dns_servers);
  if (!resolver.ok()) return addresses;
  const auto hosts = resolver->LookUpAddresses(url.host);
  if (!hosts.ok()) return addresses;
  for (const std::string& host : *hosts) {
    url.host = host;
    std::ranges::copy(AddressesOf(url), std::back_inserter(addresses));
  }
  return addresses;
}

// One direction of a tunnel.
struct Flow {
  enum class Outcome : uint8_t { kWaiting, kMore, kBroken };

  Outcome Pump(int from, int to) {
    static std::array<char, kChunkBytes> chunk;
    for (int i = 0; i < kChunksPerTurnMax; ++i) {
      if (ended) return Outcome::kWaiting;
      std::string_view bytes = unsent;
      if (bytes.empty()) {
        if (!readable) return Outcome::kWaiting;
        const ssize_t size = read(from, chunk.data(), chunk.size());
        // A short read has emptied the socket, and more data will raise an event. An end of stream
        // that has already been reported will not.
        readable = std::cmp_equal(size, chunk.size()) || (size > 0 && reads_to_end);
        if (size < 0) return errno == EAGAIN ? Outcome::kWaiting : Outcome::kBroken;
        if (size == 0) {
          shutdown(to, SHUT_WR);
          ended = true;
          return Outcome::kWaiting;
        }
        bytes = {chunk.data(), static_cast<size_t>(size)};
      }
      const ssize_t sent = send(to, bytes.data(), bytes.size(), MSG_NOSIGNAL);
      // If the receiver has gone, only this direction ends: its last bytes must still be passed on.
      ended = sent < 0 && errno != EAGAIN;
      std::string(bytes.substr(std::max<ssize_t>(sent, 0))).swap(unsent);
      if (sent < 0) return Outcome::kWaiting;
    }
    return Outcome::kMore;
  }

  void OnSourceEvents(uint32_t epoll_events) {
    if ((epoll_events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR | EPOLLPRI)) != 0) reads_to_end = true;
    if ((epoll_events & ~EPOLLOUT) != 0) readable = true;
  }

  std::string unsent;
  bool readable = false;
  // The source has hung up, or has sent urgent data, before which a read stops short.
  bool reads_to_end = false;
  bool ended = false;
};

}  // namespace

class TcpGateway::Tunnel {
 public:
  Tunnel(TcpGateway& gateway, Fd client)
      : gateway_(gateway),
        client_(std::move(client)),
        tried_(gateway.members_.size()),
        timer_(gateway.loop_, [this] { Dial(absl::DeadlineExceededError("connect: timed out")); }) {
  }
  ~Tunnel() {
    if (joined_) gateway_.loop_.Unwatch(client_.get());
    if (server_.valid()) gateway_.loop_.Unwatch(server_.get());
  }

  void Start(std::list<Tunnel>::iterator position) {
    position_ = position;
    Tune(client_);
    Dial(absl::OkStatus());
  }

 private:
  // Gives a socket's events to the flow that reads from it.
  struct Source final : EventLoop::FdHandler {
    Source(Tunnel& tunnel, Flow& flow) : tunnel(tunnel), flow(flow) {}
    void OnReady(uint32_t epoll_events) override { tunnel.OnReady(flow, epoll_events); }

    Tunnel& tunnel;
    Flow& flow;
  };

  // Tries the member's next address, or the next member. Nothing of the client's has been read yet.
  void Dial(absl::Status failure) {
    if (server_.valid()) gateway_.loop_.Unwatch(server_.get());
    while (true) {
      server_.Reset();
      if (member_ != nullptr && next_address_ < member_->addresses.size()) {
        const SocketAddress& address = member_->addresses[next_address_++];
        server_.Reset(
            socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        if (server_.valid() &&
            (connect(server_.get(), address.get(), address.size) == 0 || errno == EINPROGRESS))
          break;
        failure = ErrnoError("connect");
        continue;
      }
      if (member_ != nullptr) gateway_.NoteOutcome(*member_, failure);
      const std::optional<size_t> next = gateway_.Pick(tried_);
      if (!next) return Close();
      tried_[*next] = true;
      member_ = &gateway_.members_[*next];
      next_address_ = 0;
      failure = absl::NotFoundError("the host has no address");
    }
    gateway_.loop_.Watch(server_.get(), kEvents, &server_events_);
    timer_.StartAfter(kConnectTimeout);
  }

  void OnReady(Flow& flow, uint32_t epoll_events) {
    if (!joined_) {
      int error = 0;
      socklen_t size = sizeof error;
      getsockopt(server_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
      errno = error;
      if (error != 0) return Dial(ErrnoError("connect"));
      joined_ = true;
      timer_.Cancel();
      Tune(server_);
      gateway_.NoteOutcome(*member_, absl::OkStatus());
      gateway_.loop_.Watch(client_.get(), kEvents, &client_events_);
      up_.readable = true;
    }
    flow.OnSourceEvents(epoll_events);
    const Flow::Outcome worst =
        std::max(up_.Pump(client_.get(), server_.get()), down_.Pump(server_.get(), client_.get()));
    if (worst == Flow::Outcome::kBroken || (up_.ended && down_.ended)) return Close();
    if (worst != Flow::Outcome::kMore) return;
    // Watching the sockets again makes edge-triggered epoll report them again, so the rest is moved
    // after the other tunnels have had a turn.
    gateway_.loop_.Watch(client_.get(), kEvents, &client_events_);
    gateway_.loop_.Watch(server_.get(), kEvents, &server_events_);
  }

  void Close() { gateway_.tunnels_.erase(position_); }

  TcpGateway& gateway_;
  std::list<Tunnel>::iterator position_;
  Fd client_;
  Fd server_;
  std::vector<bool> tried_;
  Member* member_ = nullptr;
  size_t next_address_ = 0;
  bool joined_ = false;
  Flow up_;
  Flow down_;
  Source client_events_{*this, up_};
  Source server_events_{*this, down_};
  Timer timer_;
};

TcpGateway::TcpGateway(EventLoop& loop, const Options& options) : loop_(loop), options_(options) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  tunnels_max_ = std::min<size_t>(
      kTunnelsMax, (std::max<size_t>(files.rlim_cur, 2 * kSpareFiles) - kSpareFiles) / 2);
}

TcpGateway::~TcpGateway() = default;

absl::Status TcpGateway::Start(const std::vector<discovery::Target>& targets) {
  const absl::StatusOr<Url> url = ParseAddress("--listen-addr", options_.listen_addr, false);
  RETURN_IF_ERROR(url.status());
  for (const discovery::Target& target : targets) {
    RETURN_IF_ERROR(RefuseLoop(*url, target.url));
    members_.push_back({.target = target, .addresses = LookUp(target.url, options_.dns_servers)});
  }
  absl::StatusOr<Fd> listener = Listen("--listen-addr", *url);
  RETURN_IF_ERROR(listener.status());
  acceptor_.emplace(loop_, *std::move(listener), [this](Fd client) { Accept(std::move(client)); });
  std::thread([this, targets] {
    while (true) {
      std::this_thread::sleep_for(kLookUpPause);
      for (size_t i = 0; i < targets.size(); ++i) {
        const auto found = LookUp(targets[i].url, options_.dns_servers);
        if (!found.empty()) loop_.Post([this, i, found] { members_[i].addresses = found; });
      }
    }
  }).detach();
  return absl::OkStatus();
}

void TcpGateway::Accept(Fd client) {
  if (tunnels_.size() < tunnels_max_) {
    tunnels_.emplace_front(*this, std::move(client)).Start(tunnels_.begin());
  } else if (loop_.now() >= next_warning_) {
    next_warning_ = loop_.now() + kWarningInterval;
    log::Warn("closing new connections, as there are too many", {{"connections", tunnels_max_}});
  }
}

// Smooth weighted round robin among the members of the best rank. The rank prefers members thought
// alive, then the lowest SRV priority, then a weight above zero. So a dead member is still tried
// when no other is left.
std::optional<size_t> TcpGateway::Pick(const std::vector<bool>& tried) {
  const auto rank = [this](const Member& member) {
    return std::tuple(member.dead_until && loop_.now() < *member.dead_until, member.target.priority,
                      member.target.weight == 0);
  };
  std::optional<size_t> best;
  for (size_t i = 0; i < members_.size(); ++i) {
    if (!tried[i] && (!best || rank(members_[i]) < rank(members_[*best]))) best = i;
  }
  if (!best) return best;
  int64_t total = 0;
  for (size_t i = *best; i < members_.size(); ++i) {
    if (tried[i] || rank(members_[i]) != rank(members_[*best])) continue;
    const int64_t weight = std::max<int64_t>(members_[i].target.weight, 1);
    members_[i].credit += weight;
    total += weight;
    if (members_[i].credit > members_[*best].credit) best = i;
  }
  members_[*best].credit -= total;
  return best;
}

void TcpGateway::NoteOutcome(Member& member, const absl::Status& status) {
  const std::string& url = member.target.url.text;
  if (status.ok()) {
    if (member.dead_until) log::Info("an endpoint is back", {{"endpoint", url}});
    member.dead_until.reset();
  } else {
    if (!member.dead_until)
      log::Warn("an endpoint is dead", {{"endpoint", url}, {"error", status}});
    member.dead_until = loop_.now() + options_.retry_delay;
  }
}

}  // namespace bulkhead::proxy
