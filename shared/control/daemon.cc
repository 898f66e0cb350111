#include "shared/control/daemon.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "shared/base/check.h"
#include "shared/base/heap.h"
#include "shared/base/log.h"
#include "shared/base/version.h"
#include "shared/control/link.h"
#include "shared/control/load_detector.h"
#include "shared/control/socket.h"
#include "shared/control/tls_loader.h"
#include "shared/metrics/board.h"
#include "shared/metrics/names.h"
#include "shared/priority/batch_policy.h"
#include "shared/ring/channel.h"
#include "shared/trace/exporter.h"
#include "shared/trace/ring_tracer.h"

namespace bulkhead::control {
namespace {

constexpr size_t kLastWordsBytesMax = 8 << 10;
constexpr size_t kLogFieldBytesMax = 64 << 10;  // So that a line fits the socket.
constexpr size_t kParkedLinesMax = 1024;

void AwaitReadable(int fd) {
  pollfd wanted{.fd = fd, .events = POLLIN};
  poll(&wanted, 1, -1);
}

Kind KindOf(const Sockets::Part& message) {
  return Decode<MessageKind>(message.bytes).value_or(MessageKind{}).kind;
}

}  // namespace

class Daemon::Impl {
 public:
  Impl(const char* program, const Build& build);
  ~Impl();

  void Run(ipc::Endpoint& endpoint);
  void Report(const Message& message);
  void AnswerPings();
  [[noreturn]] void Exit(int status, const absl::Status& reason);

  EventLoop loop;
  Config config;
  ipc::Peer self;
  std::vector<Listener> listeners;
  std::map<std::string, Fd> shared_files;
  bool ready = false;
  Done handed_over = [] {};
  std::function<void()> on_hand_over = [this] { handed_over(); };
  std::function<void(Duration)> on_stop = [this](Duration /*grace*/) { loop.Stop(); };
  std::function<void(ipc::Component, Done)> on_prepare = [](auto, const Done& done) { done(); };
  std::function<void(ipc::Component, Done)> on_hold = on_prepare;
  std::function<void()> on_release = [] {};
  std::function<void()> on_live_settings = [] {};
  TlsLoader tls_loader{
      loop, [this](uint64_t ticket, const absl::Status& outcome) { ReportTls(ticket, outcome); }};

 private:
  void TakeSetup(const char* program);
  void FetchConfig(const Build& build);
  void Log(const log::Record& record);
  void Park(uint64_t ticket);
  void Unpark();
  void ReportTls(uint64_t ticket, const absl::Status& outcome);
  std::optional<Sockets::Part> ReceiveOrder();
  void HandleOrder(const Sockets::Part& encoded);
  void StartMonitoring();
  void NoteRings() const;
  void ServeLink();
  void ServeControl();
  void Attach(Delivery delivery);
  void Detach(const ipc::Peer& peer);

  // The runtime directory, then the data directory's locks, which must last as long as we do.
  std::vector<Fd> held_;
  std::unique_ptr<Sockets> sockets_;
  Sockets::Id control_socket_ = 0;
  Sockets::Id log_socket_ = 0;
  std::mutex log_mutex_;  // For the next two.
  uint64_t dropped_lines_ = 0;
  std::optional<std::vector<log::Record>> parked_lines_;
  std::vector<Sockets::Part> early_orders_;  // Received before the loop runs.
  ipc::Endpoint* endpoint_ = nullptr;
  LoadDetector load_;
  std::optional<trace::RingTracer> tracer_;
  std::map<uint64_t, std::unique_ptr<ring::Channel>> channels_;  // By the peer's session.
};

Daemon::Impl::Impl(const char* program, const Build& build) {
  // Older kernels name a process after the descriptor that it was started from.
  prctl(PR_SET_NAME, program);
  KeepLargeBuffers();
  TakeSetup(program);
  ReportCrashesOnLink();
  sockets_ = std::make_unique<Sockets>(held_.front().get());
  const auto control =
      sockets_->Open(Sockets::Type::kDealer, kControlSocket, log::Hex(self.session));
  if (!control.ok()) Exit(kExitRestart, control.status());
  control_socket_ = *control;
  const auto logs = sockets_->Open(Sockets::Type::kPush, kLogSocket);
  if (!logs.ok()) Exit(kExitRestart, logs.status());
  log_socket_ = *logs;
  FetchConfig(build);
  log::SetSink(log::ParseLevel(config.log_level).value_or(log::Level::kInfo),
               [this](const log::Record& record) { Log(record); });
  StartMonitoring();
}

Daemon::Impl::~Impl() {
  log::SetSink(log::Level::kWarn, nullptr);
  trace::SetSink({});
  Unpark();
}

void Daemon::Impl::Log(const log::Record& record) {
  const std::lock_guard lock(log_mutex_);
  if (!parked_lines_) {
    LogLine line{self.component, record, dropped_lines_};
    for (log::Field& field : line.record.fields) {
      if (field.value.size() > kLogFieldBytesMax)
        field.value.replace(kLogFieldBytesMax, std::string::npos, "...");
    }
    const bool sent = sockets_->Send(log_socket_, {Encode(line)});
    dropped_lines_ = sent ? 0 : dropped_lines_ + 1;
  } else if (parked_lines_->size() < kParkedLinesMax) {
    parked_lines_->push_back(record);
  } else {
    ++dropped_lines_;
  }
}

void Daemon::Impl::Park(uint64_t ticket) {
  const std::lock_guard lock(log_mutex_);
  if (!parked_lines_) parked_lines_.emplace();
  sockets_->Send(log_socket_,
                 {Encode(LogLine{.parked_session = self.session, .parked_ticket = ticket})});
}

void Daemon::Impl::Unpark() {
  std::unique_lock lock(log_mutex_);
  const auto lines = std::exchange(parked_lines_, std::nullopt);
  lock.unlock();
  if (!lines) return;
  for (const log::Record& record : *lines) Log(record);
}

void Daemon::Impl::TakeSetup(const char* program) {
  auto setup = ReceiveFromLink(kLinkFd);  // It was sent before we were started.
  if (!setup.ok() || !setup->has_value() || (*setup)->message.kind != Kind::kSetup ||
      (*setup)->fds.size() <= (*setup)->message.listeners.size() ||
      (*setup)->message.schemes.size() != (*setup)->message.listeners.size()) {
    (void)std::fprintf(stderr, "%s is part of Bulkhead %s, and is started by its own `bulkhead`.\n",
                       program, kVersion);
    _exit(kExitFailMember);
  }
  fcntl(kLinkFd, F_SETFD, FD_CLOEXEC);
  const Message& message = (*setup)->message;
  self = message.peer;
  for (Fd& fd : (*setup)->fds) {
    if (listeners.size() < message.listeners.size()) {
      const size_t i = listeners.size();
      listeners.push_back({message.listeners[i], std::move(fd), message.schemes[i]});
    } else {
      held_.push_back(std::move(fd));
    }
  }
  CHECK(held_.size() > message.shared_files.size());
  for (size_t i = message.shared_files.size(); i > 0; --i, held_.pop_back())
    shared_files[message.shared_files[i - 1]] = std::move(held_.back());
}

void Daemon::Impl::FetchConfig(const Build& build) {
  Report({.kind = Kind::kHello, .build = build});
  for (;;) {
    const std::optional<Sockets::Part> order = ReceiveOrder();
    if (!order) {
      AwaitReadable(sockets_->ReadinessFd(control_socket_));
    } else if (KindOf(*order) == Kind::kTls) {
      tls_loader.Take(*order);
    } else if (KindOf(*order) != Kind::kConfig) {
      early_orders_.push_back(*order);
    } else {
      auto received = Decode<Config>(Decode<Message>(order->bytes).value_or(Message{}).text);
      if (!received)
        Exit(kExitFailMember, absl::InternalError("cannot read the supervisor's configuration"));
      config = *std::move(received);
      return;
    }
  }
}

std::optional<Sockets::Part> Daemon::Impl::ReceiveOrder() {
  std::vector<Sockets::Part> parts = sockets_->Receive(control_socket_);
  if (parts.empty()) return std::nullopt;
  return std::move(parts.front());
}

// Answers pings before the loop runs, so that a slow start is not taken for a hang.
void Daemon::Impl::AnswerPings() {
  while (const std::optional<Sockets::Part> order = ReceiveOrder()) {
    if (KindOf(*order) == Kind::kPing) {
      HandleOrder(*order);
    } else {
      early_orders_.push_back(*order);
    }
  }
}

void Daemon::Impl::ReportTls(uint64_t ticket, const absl::Status& outcome) {
  if (!outcome.ok()) log::Error("cannot use the TLS files", {{"error", outcome}});
  Report(
      {.kind = Kind::kTlsUsed, .text = outcome.ok() ? "" : outcome.ToString(), .ticket = ticket});
}

void Daemon::Impl::StartMonitoring() {
  const char* const name = ComponentName(self.component);
  const auto board = shared_files.find(metrics::names::kBoardFile);
  const absl::Status joined = board != shared_files.end() && metrics::IsBoard(board->second.get())
                                  ? metrics::JoinBoard(board->second.get(), name, self.session)
                                  : absl::NotFoundError("the supervisor has no place for them");
  if (!joined.ok()) log::Warn("this daemon's metrics are not shared", {{"error", joined}});
  if (!config.enable_distributed_tracing) return;
  const auto spans = sockets_->Open(Sockets::Type::kPush, trace::kSpanSocket);
  if (!spans.ok()) return log::Warn("this daemon cannot trace", {{"error", spans.status()}});
  trace::SetSink({config.name, name, [this, socket = *spans](std::string_view span) {
                    return sockets_->Send(socket, {span});
                  }});
  if (self.component != ipc::Component::kApi) tracer_.emplace(self.component);
}

void Daemon::Impl::NoteRings() const {
  size_t index = 0;
  for (const auto& [session, channel] : channels_) {
    metrics::NoteRing(index++, {session, channel->bytes_sent(), channel->bytes_taken()});
  }
  metrics::NoteRing(index, {});
}

void Daemon::Impl::Run(ipc::Endpoint& endpoint) {
  endpoint_ = &endpoint;
  const ReadWatch link_watch(loop, kLinkFd, [this] { ServeLink(); });
  const ReadWatch control_watch(loop, sockets_->ReadinessFd(control_socket_),
                                [this] { ServeControl(); });
  loop.AtTurnEnd([this] {
    endpoint_->OnTurnEnd();
    NoteRings();
    priority::UseBatchPolicy(load_.OnTurnEnd(loop.now()));
  });
  ServeLink();
  loop.Defer([this] { ServeControl(); });
  loop.Run();
}

void Daemon::Impl::Report(const Message& message) {
  if (!sockets_->Send(control_socket_, {Encode(message)})) {
    log::Error("cannot report to the supervisor", {{"kind", static_cast<int>(message.kind)}});
  }
  // A send can clear ZeroMQ's signal that a message is waiting.
  if (endpoint_ != nullptr) loop.Defer([this] { ServeControl(); });
}

void Daemon::Impl::ServeControl() {
  for (const Sockets::Part& order : std::exchange(early_orders_, {})) HandleOrder(order);
  while (const std::optional<Sockets::Part> order = ReceiveOrder()) HandleOrder(*order);
}

void Daemon::Impl::HandleOrder(const Sockets::Part& encoded) {
  if (KindOf(encoded) == Kind::kTls) return tls_loader.Take(encoded);
  const Message order = Decode<Message>(encoded.bytes).value_or(Message{});
  // The handler may leave work for the turn-end hooks, which may have run already in this turn.
  if (order.kind != Kind::kPing) loop.StayAwake();
  const Done done = [this, ticket = order.ticket] {
    Report({.kind = Kind::kDone, .ticket = ticket});
  };
  switch (order.kind) {
    case Kind::kPing:
      metrics::NotePingReceived();
      return Report({.kind = Kind::kPong});
    case Kind::kStop:
      return on_stop(order.grace);
    case Kind::kLogLevel:
      return log::SetLevel(log::ParseLevel(order.text).value_or(log::Level::kInfo));
    case Kind::kLiveSettings:
      CopyLiveSettings(Decode<Config>(order.text).value_or(config), config);
      return on_live_settings();
    case Kind::kHandOver:
      handed_over = done;
      return on_hand_over();
    case Kind::kPrepare:
      return on_prepare(order.peer.component, done);
    case Kind::kHold:
      return on_hold(order.peer.component, done);
    case Kind::kRelease:
      return on_release();
    case Kind::kPark:
      return Park(order.ticket);
    case Kind::kResume:
      Unpark();
      if (ready) Report({.kind = Kind::kReady});  // The last supervisor may have missed it.
      return done();
    default:
      return log::Warn("ignoring an order that this daemon does not know",
                       {{"kind", static_cast<int>(order.kind)}});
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
  std::function<void(const ipc::Message&)> on_send;
  if (tracer_)
    on_send = [this, peer](const ipc::Message& message) { tracer_->OnSend(peer, message); };
  auto channel = ring::Channel::Open(
      loop, {std::move(fds[0]), {std::move(fds[1]), std::move(fds[2])}}, delivery.message.side,
      {.on_message =
           [this, peer](const ipc::Message& message) {
             load_.OnMessage();
             if (tracer_) tracer_->OnReceive(peer, message);
             endpoint_->OnMessage(peer, message);
             if (tracer_) tracer_->OnHandled();
           },
       .on_damage = [this](const absl::Status& reason) { Exit(kExitRestart, reason); },
       .on_send = std::move(on_send)});
  if (!channel.ok()) Exit(kExitRestart, channel.status());
  endpoint_->OnAttach(peer, *(channels_[peer.session] = *std::move(channel)));
}

void Daemon::Impl::Detach(const ipc::Peer& peer) {
  const auto found = channels_.find(peer.session);
  if (found == channels_.end()) return;
  // Messages that the peer published before it died are whole, and may answer a client.
  found->second->Poll();
  endpoint_->OnDetach(peer);
  channels_.erase(found);
}

void Daemon::Impl::Exit(int status, const absl::Status& reason) {
  const std::string text(reason.message().substr(0, kLastWordsBytesMax));
  SendOnLink(kLinkFd, {.kind = Kind::kLastWords, .text = text}).IgnoreError();
  Unpark();
  if (sockets_) sockets_->Close();
  _exit(status);
}

Daemon::Daemon(int argc, char** argv, ipc::Component component, Formats formats) {
  formats.insert(
      {{"control protocol", kProtocolVersion}, {"ring protocol", ipc::kProtocolVersion}});
  impl_ = std::make_unique<Impl>(argc > 0 ? basename(argv[0]) : "",
                                 Build{kVersion, ComponentName(component), std::move(formats)});
}

Daemon::~Daemon() = default;

const Config& Daemon::config() const { return impl_->config; }
EventLoop& Daemon::loop() { return impl_->loop; }
uint64_t Daemon::session() const { return impl_->self.session; }
std::vector<Listener> Daemon::TakeListeners() { return std::move(impl_->listeners); }

void Daemon::OnTls(tls::Prepare prepare) {
  impl_->tls_loader.Start(std::move(prepare), [this] { impl_->AnswerPings(); });
}

void Daemon::OnHandOver(std::function<void()> handler) { impl_->on_hand_over = std::move(handler); }
void Daemon::HandedOver() { impl_->handed_over(); }
void Daemon::OnStop(std::function<void(Duration)> handler) { impl_->on_stop = std::move(handler); }
void Daemon::OnRelease(std::function<void()> handler) { impl_->on_release = std::move(handler); }

void Daemon::OnLiveSettings(std::function<void()> handler) {
  impl_->on_live_settings = std::move(handler);
}

void Daemon::OnPrepare(std::function<void(ipc::Component, Done)> handler) {
  impl_->on_prepare = std::move(handler);
}

void Daemon::OnHold(std::function<void(ipc::Component, Done)> handler) {
  impl_->on_hold = std::move(handler);
}

int Daemon::SharedFile(const std::string& name) const {
  const auto found = impl_->shared_files.find(name);
  return found == impl_->shared_files.end() ? -1 : found->second.get();
}

void Daemon::ReportReady() {
  if (!std::exchange(impl_->ready, true)) impl_->Report({.kind = Kind::kReady});
}

void Daemon::Run(ipc::Endpoint& endpoint) { impl_->Run(endpoint); }

void Daemon::Restart(const absl::Status& reason) { impl_->Exit(kExitRestart, reason); }
void Daemon::FailMember(const absl::Status& reason) { impl_->Exit(kExitFailMember, reason); }
void Daemon::RetireMember(const absl::Status& reason) { impl_->Exit(kExitRetireMember, reason); }

}  // namespace bulkhead::control
