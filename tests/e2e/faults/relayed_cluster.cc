#include "tests/e2e/faults/relayed_cluster.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <optional>

namespace bulkhead::e2e {
namespace {

using namespace std::chrono_literals;

constexpr size_t kChunkBytes = 8 << 10;
constexpr size_t kSmallBytesMax = 1400;
constexpr auto kSlowChunkTime = 62ms;
constexpr int kPollMillis = 50;

void SendAtOnce(const Fd& socket) {
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

Fd Dial(const Port& port) {
  Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{.sin_family = AF_INET,
                            .sin_port = htons(port.number()),
                            .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return {};
  SendAtOnce(fd);
  return fd;
}

// Empty once the connection has ended.
std::string Receive(const Fd& from) {
  std::string chunk(kChunkBytes, '\0');
  chunk.resize(std::max<ssize_t>(read(from.get(), chunk.data(), chunk.size()), 0));
  return chunk;
}

bool Forward(const std::string& chunk, const Fd& to) {
  return !chunk.empty() && send(to.get(), chunk.data(), chunk.size(), MSG_NOSIGNAL) >= 0;
}

}  // namespace

RelayedCluster::RelayedCluster(size_t size, const Words& flags)
    : ports_(size), cluster_(size, flags, Cluster::kNotStarted), paths_(size * size) {
  std::string list = "--initial-cluster=";
  for (size_t i = 0; i < size; ++i) {
    list += (i == 0 ? "" : ",") + cluster_[i].name() + "=" + ports_[i].Url();
    listen(listeners_.emplace_back(Listen(ports_[i])).get(), SOMAXCONN);
  }
  for (size_t i = 0; i < size; ++i) {
    cluster_[i].AddFlags({list, "--initial-advertise-peer-urls=" + ports_[i].Url()});
    acceptors_.emplace_back([this, i] { Accept(i, listeners_[i].get()); });
  }
}

RelayedCluster::~RelayedCluster() {
  stopping_ = true;
  for (std::thread& thread : acceptors_) thread.join();
  for (std::thread& thread : relays_) thread.join();
}

void RelayedCluster::SetPath(const Member* from, const Member* to, Path path) {
  for (size_t i = 0; i < ports_.size(); ++i) {
    for (size_t j = 0; j < ports_.size(); ++j) {
      if ((from == nullptr || from == &cluster_[i]) && (to == nullptr || to == &cluster_[j])) {
        PathOf(i, j) = path;
      }
    }
  }
}

void RelayedCluster::Accept(size_t to, int listener) {
  while (!stopping_) {
    pollfd ready{listener, POLLIN, 0};
    if (poll(&ready, 1, kPollMillis) <= 0) continue;
    Fd caller(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    const std::scoped_lock lock(mutex_);
    relays_.emplace_back(&RelayedCluster::Relay, this, to, std::move(caller));
  }
}

// Entries and heartbeats go only from the caller, so only that direction is spoilt.
void RelayedCluster::Relay(size_t to, Fd caller) {
  SendAtOnce(caller);
  const Fd callee = Dial(cluster_[to].peer_port());
  std::optional<size_t> from;
  std::string held;
  while (!stopping_ && callee.get() >= 0) {
    const Path path = from ? PathOf(*from, to).load() : Path::kGood;
    if (!held.empty() && (path != Path::kNarrow || held.size() <= kSmallBytesMax)) {
      if (path == Path::kSlow)
        std::this_thread::sleep_for(kSlowChunkTime * held.size() / kChunkBytes);
      if (!Forward(std::exchange(held, {}), callee)) return;
    }
    std::array<pollfd, 2> ready{
        {{held.empty() ? caller.get() : -1, POLLIN, 0}, {callee.get(), POLLIN, 0}}};
    poll(ready.data(), ready.size(), kPollMillis);
    if (ready[1].revents != 0 && !Forward(Receive(callee), caller)) return;
    if (ready[0].revents == 0) continue;
    held = Receive(caller);
    if (held.empty()) return;
    // A caller's Hello names its own URL.
    for (size_t i = 0; i < ports_.size() && !from; ++i) {
      if (held.find(ports_[i].Url()) != std::string::npos) from = i;
    }
  }
}

}  // namespace bulkhead::e2e
