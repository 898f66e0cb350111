#include "shared/control/daemon.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <map>

#include "shared/base/check.h"
#include "shared/base/log.h"
#include "shared/base/version.h"
#include "shared/control/crowd.h"
#include "shared/control/link.h"
#include "shared/control/socket.h"
#include "shared/ring/channel.h"

namespace bulkhead::control {
namespace {

constexpr size_t kLastWordsBytesMax = 8 << 10;

void AwaitReadable(int fd) {
  pollfd wanted{.fd = fd, .events = POLLIN};
  poll(&wanted, 1, -1);
}

// Leaves alone any other policy, which an operator must have chosen.
void SwitchPolicy(int from, int to) {
  const sched_param no_priority{};
  if (sched_getscheduler(0) == from) sched_setscheduler(0, to, &no_priority);
}

}  // namespace

class Daemon::Impl {
 public:
  explicit Impl(const char* program);
  ~Impl();

  void Run(ipc::Endpoint& endpoint);
  void Tell(Kind kind);
  [[noreturn]] void Exit(int status, const absl::Status& reason);

  EventLoop loop;
  Config config;
  ipc::Peer self;
  std::vector<Listener> listeners;
  std::function<void()> on_hand_over = [this] { Tell(Kind::kHandedOver); };
  std::function<void()> on_stop = [this] { loop.Stop(); };

 private:
  void TakeSetup(const char* program);
  void FetchConfig();
  void ServeLink();
  void ServeControl();
  void Attach(Delivery delivery);
  void Detach(const ipc::Peer& peer);

  std::vector<Fd>
      held_;  // The runtime directory, then the locks, which must last as long as we do.
  std::unique_ptr<Sockets> sockets_;
  Sockets::Id control_socket_ = 0;
  ipc::Endpoint* endpoint_ = nullptr;
  CrowdDetector crowd_;
  std::map<uint64_t, std::unique_ptr<ring::Channel>> channels_;  // By the peer's session.
};

Daemon::Impl::Impl(const char* program) {
  // Older kernels name a process after the descriptor that it was started from.
  prctl(PR_SET_NAME, program);
  TakeSetup(program);
  sockets_ = std::make_unique<Sockets>(held_.front().get());
  const auto control =
      sockets_->Open(Sockets::Type::kDealer, kControlSocket, log::Hex(self.session));
  if (!control.ok()) Exit(kExitRestart, control.status());
  control_socket_ = *control;
  const auto logs = sockets_->Open(Sockets::Type::kPush, kLogSocket);
  if (!logs.ok()) Exit(kExitRestart, logs.status());
  FetchConfig();
  log::SetSink(log::ParseLevel(config.log_level).value_or(log::Level::kInfo),
               [this, socket = *logs, dropped = uint64_t{0}](const log::Record& record) mutable {
                 const bool sent =
                     sockets_->Send(socket, {Encode(LogLine{self.component, record, dropped})});
                 dropped = sent ? 0 : dropped + 1;
               });
}

Daemon::Impl::~Impl() { log::SetSink(log::Level::kWarn, nullptr); }

void Daemon::Impl::TakeSetup(const char* program) {
  auto setup = ReceiveFromLink(kLinkFd);  // It was sent before we were started.
  if (!setup.ok() || !setup->has_value() || (*setup)->message.kind != Kind::kSetup ||
      (*setup)->fds.size() <= (*setup)->message.listeners.size()) {
    (void)std::fprintf(stderr, "%s is part of Bulkhead %s, and is started by its own `bulkhead`.\n",
                       program, kVersion);
    _exit(kExitFailMember);
  }
  fcntl(kLinkFd, F_SETFD, FD_CLOEXEC);
  const Message& message = (*setup)->message;
  self = message.peer;
  for (Fd& fd : (*setup)->fds) {
    if (listeners.size() < message.listeners.size()) {
      listeners.push_back({message.listeners[listeners.size()], std::move(fd)});
    } else {
      held_.push_back(std::move(fd));
    }
  }
}

void Daemon::Impl::FetchConfig() {
  Tell(Kind::kHello);
  std::vector<std::string> parts;
  while ((parts = sockets_->Receive(control_socket_)).empty()) {
    AwaitReadable(sockets_->ReadinessFd(control_socket_));
  }
  const auto message = Decode<Message>(parts.front());
  auto received =
      message && message->kind == Kind::kConfig ? Decode<Config>(message->text) : std::nullopt;
  if (!received)
    Exit(kExitFailMember, absl::InternalError("cannot read the supervisor's configuration"));
  config = *std::move(received);
}

void Daemon::Impl::Run(ipc::Endpoint& endpoint) {
  endpoint_ = &endpoint;
  const ReadWatch link_watch(loop, kLinkFd, [this] { ServeLink(); });
  const ReadWatch control_watch(loop, sockets_->ReadinessFd(control_socket_),
                                [this] { ServeControl(); });
  loop.AtTurnEnd([this] {
    endpoint_->OnTurnEnd();
    if (!crowd_.OnTurnEnd(loop.now())) return;
    SwitchPolicy(crowd_.crowded() ? SCHED_OTHER : SCHED_BATCH,
                 crowd_.crowded() ? SCHED_BATCH : SCHED_OTHER);
  });
  ServeLink();
  loop.Defer([this] { ServeControl(); });
  loop.Run();
}

void Daemon::Impl::Tell(Kind kind) {
  sockets_->Send(control_socket_, {Encode(Message{.kind = kind})});
  // Sending may have used up the socket's one notice of a waiting message.
  if (endpoint_ != nullptr) loop.Defer([this] { ServeControl(); });
}

void Daemon::Impl::ServeControl() {
  for (std::vector<std::string> parts; !(parts = sockets_->Receive(control_socket_)).empty();) {
    const Kind kind = Decode<Message>(parts.front()).value_or(Message{}).kind;
    if (kind == Kind::kPing) {
      Tell(Kind::kPong);
      continue;
    }
    if (kind == Kind::kHandOver) on_hand_over();
    if (kind == Kind::kStop) on_stop();
    // The handler may have left work for a turn's end, which this turn may be past.
    loop.StayAwake();
  }
}

void Daemon::Impl::ServeLink() {
  for (;;) {
    auto delivery = ReceiveFromLink(kLinkFd);
    if (!delivery.ok()) Exit(kExitRestart, delivery.status());
    if (!delivery->has_value()) return;
    if ((*delivery)->message.kind == Kind::kAttach) {
      Attach(**std::move(delivery));
    } else if ((*delivery)->message.kind == Kind::kDetach) {
      Detach((*delivery)->message.peer);
    }
  }
}

void Daemon::Impl::Attach(Delivery delivery) {
  const ipc::Peer peer = delivery.message.peer;
  std::vector<Fd>& fds = delivery.fds;
  CHECK(fds.size() == 3);
  auto channel = ring::Channel::Open(
      loop, {std::move(fds[0]), {std::move(fds[1]), std::move(fds[2])}}, delivery.message.side,
      {.on_message =
           [this, peer](const ipc::Message& message) {
             crowd_.OnMessage();
             endpoint_->OnMessage(peer, message);
           },
       .on_damage = [this](const absl::Status& reason) { Exit(kExitRestart, reason); }});
  if (!channel.ok()) Exit(kExitRestart, channel.status());
  endpoint_->OnAttach(peer, *(channels_[peer.session] = *std::move(channel)));
}

void Daemon::Impl::Detach(const ipc::Peer& peer) {
  const auto found = channels_.find(peer.session);
  if (found == channels_.end()) return;
  found->second
      ->Poll();  // What it published before it died is whole, and may be a client's answer.
  endpoint_->OnDetach(peer);
  channels_.erase(found);
}

void Daemon::Impl::Exit(int status, const absl::Status& reason) {
  const std::string text(reason.message().substr(0, kLastWordsBytesMax));
  SendOnLink(kLinkFd, {.kind = Kind::kLastWords, .text = text}).IgnoreError();
  if (sockets_) sockets_->Close();
  _exit(status);
}

Daemon::Daemon(int argc, char** argv)
    : impl_(std::make_unique<Impl>(argc > 0 ? basename(argv[0]) : "")) {}
Daemon::~Daemon() = default;

const Config& Daemon::config() const { return impl_->config; }
EventLoop& Daemon::loop() { return impl_->loop; }
uint64_t Daemon::session() const { return impl_->self.session; }
std::vector<Listener> Daemon::TakeListeners() { return std::move(impl_->listeners); }

void Daemon::OnHandOver(std::function<void()> handler) { impl_->on_hand_over = std::move(handler); }
void Daemon::HandedOver() { impl_->Tell(Kind::kHandedOver); }
void Daemon::OnStop(std::function<void()> handler) { impl_->on_stop = std::move(handler); }
void Daemon::ReportReady() { impl_->Tell(Kind::kReady); }
void Daemon::Run(ipc::Endpoint& endpoint) { impl_->Run(endpoint); }

void Daemon::Restart(const absl::Status& reason) { impl_->Exit(kExitRestart, reason); }
void Daemon::FailMember(const absl::Status& reason) { impl_->Exit(kExitFailMember, reason); }
void Daemon::RetireMember(const absl::Status& reason) { impl_->Exit(kExitRetireMember, reason); }

}  // namespace bulkhead::control
