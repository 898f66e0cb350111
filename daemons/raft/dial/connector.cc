#include "daemons/raft/dial/connector.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "shared/net/http.h"

namespace bulkhead::raft {
namespace {

// The delay before the next address is tried: the least that RFC 8305 recommends. Earlier attempts
// go on meanwhile.
constexpr Duration kHeadStart = std::chrono::milliseconds(100);
constexpr int kSocketType = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

std::string Cause(int error) {
  if (error == ETIMEDOUT) return "no answer (the host is down, or packets are dropped)";
  if (error == ECONNREFUSED) return "connection refused (nothing listens there)";
  return absl::AsciiStrToLower(strerror(error));
}

}  // namespace

// One socket that is connecting.
class Connector::Attempt : private EventLoop::FdHandler {
 public:
  Attempt(Connector& owner, Fd socket, std::string address)
      : owner_(owner), socket_(std::move(socket)), address_(std::move(address)) {
    owner_.loop_.Watch(socket_.get(), EPOLLOUT, this);
    timer_.StartAfter(owner_.options_.timeout);
  }
  ~Attempt() override { TakeSocket(); }

  const std::string& address() const { return address_; }
  Fd TakeSocket() {
    if (socket_.valid()) owner_.loop_.Unwatch(socket_.get());
    return std::move(socket_);
  }

 private:
  void OnReady(uint32_t /*epoll_events*/) override {
    int error = 0;
    socklen_t size = sizeof error;
    if (getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size) != 0) error = errno;
    owner_.OnAttemptEnded(*this, error);
  }

  Connector& owner_;
  Fd socket_;
  const std::string address_;
  Timer timer_{owner_.loop_, [this] { owner_.OnAttemptEnded(*this, ETIMEDOUT); }};
};

Connector::Connector(EventLoop& loop, net::Resolver& resolver, Url url,
                     const ConnectOptions& options, Callback done)
    : loop_(loop),
      resolver_(resolver),
      url_(std::move(url)),
      options_(options),
      done_(std::move(done)) {
  begin_timer_.StartAfter({});
}

Connector::~Connector() = default;

void Connector::Begin() {
  if (url_.is_unix()) return ConnectToPath();
  on_resolved_ = std::make_shared<net::Resolver::Callback>(
      [this](const net::Resolved& resolved) { OnResolved(resolved); });
  look_up_timer_.StartAfter(options_.timeout);
  // A URL writes the "%" before an IPv6 zone as "%25".
  const std::string host = url_.host.empty() ? "localhost" : net::PercentDecode(url_.host);
  if (const auto known = resolver_.Resolve(host, on_resolved_)) OnResolved(*known);
}

// A unix socket connects or fails at once.
void Connector::ConnectToPath() {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (url_.host.size() >= sizeof address.sun_path) {
    return Finish(absl::InvalidArgumentError("the socket's path is over 107 bytes"));
  }
  url_.host.copy(address.sun_path, url_.host.size());
  Fd socket(::socket(AF_UNIX, kSocketType, 0));
  if (socket.valid() &&
      connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
    return Finish(std::move(socket));
  }
  const std::string cause = Cause(errno);
  failures_.insert(absl::StrCat(url_.host, ": ", cause));
  Finish(Problem());
}

// May be called twice, with a cached answer and then a fresh one, whose addresses join the race.
void Connector::OnResolved(const net::Resolved& resolved) {
  look_up_timer_.Cancel();
  if (!resolved.ok()) {
    if (known_.empty()) Finish(absl::UnavailableError(resolved.status().message()));
    return;
  }
  for (size_t i = 0; i < resolved->size(); ++i) {
    const net::IpAddress& address = (*resolved)[(options_.first_address + i) % resolved->size()];
    if (known_.insert(address.Text()).second) untried_.push_back(address);
  }
  if (!next_timer_.running()) TryNext();
}

void Connector::TryNext() {
  while (!untried_.empty()) {
    const net::IpAddress address = untried_.front();
    untried_.pop_front();
    absl::StatusOr<Fd> socket = Open(address);
    if (socket.ok()) {
      attempts_.emplace_back(*this, *std::move(socket), address.Text());
      return next_timer_.StartAfter(kHeadStart);
    }
    failures_.insert(absl::StrCat(address.Text(), ": ", socket.status().message()));
  }
  if (attempts_.empty()) Finish(Problem());
}

absl::StatusOr<Fd> Connector::Open(const net::IpAddress& address) const {
  Fd socket(::socket(address.family(), kSocketType, 0));
  if (!socket.valid()) return absl::UnavailableError(Cause(errno));
  if (options_.source && options_.source->family() == address.family()) {
    // Otherwise bind would take a port that no other connection could share.
    const int on = 1;
    setsockopt(socket.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on);
    if (bind(socket.get(), options_.source->get(), options_.source->size) != 0) {
      const std::string cause = Cause(errno);
      return absl::UnavailableError(
          absl::StrCat("cannot connect from ", options_.source->Text(), ": ", cause));
    }
  }
  const net::IpAddress target = address.WithPort(url_.port);
  if (connect(socket.get(), target.get(), target.size) != 0 && errno != EINPROGRESS) {
    return absl::UnavailableError(Cause(errno));
  }
  return socket;
}

void Connector::OnAttemptEnded(Attempt& attempt, int error) {
  if (error == 0) return Finish(attempt.TakeSocket());
  failures_.insert(absl::StrCat(attempt.address(), ": ", Cause(error)));
  attempts_.remove_if([&](const Attempt& each) { return &each == &attempt; });
  TryNext();
}

absl::Status Connector::Problem() const {
  std::set<std::string> causes = failures_;
  for (const Attempt& attempt : attempts_) {
    causes.insert(absl::StrCat(attempt.address(), ": ", Cause(ETIMEDOUT)));
  }
  return absl::UnavailableError(
      causes.empty() ? absl::StrCat("cannot look up ", url_.host, ": no name server has answered")
                     : absl::StrCat("cannot connect to ", absl::StrJoin(causes, "; ")));
}

void Connector::Finish(absl::StatusOr<Fd> result) {
  on_resolved_.reset();
  look_up_timer_.Cancel();
  next_timer_.Cancel();
  attempts_.clear();
  done_(std::move(result));
}

}  // namespace bulkhead::raft
