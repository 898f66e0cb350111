#include "shared/net/connection.h"

#include <sys/epoll.h>

#include "shared/base/remote.h"
#include "shared/net/refusals.h"

namespace bulkhead::net {
namespace {

constexpr size_t kTurnInputBytesMax = 256 << 10;
constexpr std::string_view kHttp2Preface = "PRI * HTTP/2.0\r\n";
// Closing a socket with unread input resets it, and the client may lose our last response. So we
// shut down our side, and give the client this long to close its own.
constexpr Duration kLinger = std::chrono::milliseconds(500);
// How long a client has to take its last statuses, once the grace of a drain is over.
constexpr Duration kFinalStatusTime = std::chrono::seconds(1);

}  // namespace

Connection::Connection(ConnectionSet& set, Fd socket, Services services, bool surplus)
    : set_(set),
      regular_(!surplus),
      opened_(set.loop_.now()),
      account_(set.ledger_, surplus, RemoteOf(socket.get()).Text()),
      transport_(std::move(socket), services, account_, [this] { OnChecked(); }),
      services_(services),
      events_(EPOLLIN),
      close_timer_(set.loop_, [this] { OnCloseTimer(); }) {
  if (regular_) ++set_.ledger_.connections;
  loop().Watch(transport_.fd(), events_, this);
  BeginHandshake();
}

Connection::~Connection() {
  session_.reset();
  loop().Unwatch(transport_.fd());
  if (regular_) --set_.ledger_.connections;
}

void Connection::OnCloseTimer() {
  if (state_ == State::kOpen) {
    Refusal("handshake", absl::UnavailableError("a handshake or a request's headers took too long"))
        .IgnoreError();
  }
  Close();
}

void Connection::BeginHandshake() {
  if (!close_timer_.running()) close_timer_.StartAfter(options().handshake_timeout);
}

void Connection::EndHandshake() {
  if (state_ == State::kOpen) close_timer_.Cancel();
}

void Connection::CloseAfterWriting() {
  if (state_ != State::kOpen) return;
  state_ = State::kClosing;
  WriteSoon();
}

void Connection::Close() {
  state_ = State::kClosed;
  loop().Unwatch(transport_.fd());
  SettleSoon();
}

void Connection::OnReady(uint32_t epoll_events) {
  if ((epoll_events & EPOLLIN) != 0) {
    Read();
  } else if ((epoll_events & (EPOLLERR | EPOLLHUP)) != 0) {
    Close();
  }
  WriteSoon();
}

void Connection::Read() {
  if (options().one_way) transport_.DelayAcknowledgement();
  const Transport::ReadResult result = transport_.Read(set_.input_);
  input_ended_ = result.ended;
  if (result.failed || (result.ended && state_ == State::kLingering)) return Close();
  // A client that TLS refuses during the handshake gets the alert. Later, it is just disconnected.
  if (transport_.refused()) return session_ == nullptr ? CloseAfterWriting() : Close();
  if (state_ == State::kOpen && !result.bytes.empty()) {
    session_ == nullptr ? Sniff(result.bytes) : session_->OnInput(result.bytes);
  }
  if (!result.ended) return;
  if (session_ == nullptr) return Close();
  if (state_ == State::kOpen) session_->OnInputEnd();
}

void Connection::OnChecked() {
  if (state_ != State::kOpen) return;
  transport_.refused() ? CloseAfterWriting() : Sniff({});
  WriteSoon();
}

void Connection::Sniff(std::string_view bytes) {
  sniffed_.append(bytes);
  if (transport_.checking()) return;
  if (sniffed_.starts_with(kHttp2Preface)) {
    session_ = set_.sessions_.http2(*this);
  } else if (!kHttp2Preface.starts_with(sniffed_)) {
    session_ = set_.sessions_.http1(*this);
  } else {
    return;
  }
  std::string first;
  first.swap(sniffed_);
  if (set_.draining_) session_->Drain();
  session_->OnInput(first);
}

void Connection::Write() {
  if (state_ == State::kClosed || state_ == State::kLingering) return;
  if (blocked() && !transport_.Flush()) return Close();
  const bool more = session_ != nullptr && (blocked() || WriteNew());
  if (state_ == State::kClosed) return;

  if (!blocked() && more) WriteSoon();
  if (!blocked() && !more && state_ == State::kClosing) Linger();
  if (state_ != State::kClosed) UpdateEvents();
}

bool Connection::WriteNew() {
  std::string& output = set_.output_;
  output.clear();
  const bool more = session_->Produce(output);
  if (!output.empty() && !transport_.Write(output)) Close();
  return more;
}

void Connection::Linger() {
  if (input_ended_) return Close();
  state_ = State::kLingering;
  transport_.EndWriting();
  close_timer_.StartAfter(kLinger);
}

void Connection::UpdateEvents() {
  uint32_t events = 0;
  if (blocked()) events |= EPOLLOUT;
  const bool wants_input = session_ == nullptr ? !transport_.checking() : session_->WantsInput();
  if (!input_ended_ && (state_ != State::kOpen || wants_input)) events |= EPOLLIN;
  if (std::exchange(events_, events) != events) loop().Watch(transport_.fd(), events, this);
}

ConnectionSet::ConnectionSet(EventLoop& loop, const ServerOptions& options,
                             SessionFactories sessions)
    : loop_(loop),
      options_(options),
      sessions_(sessions),
      ledger_{options.buffered_bytes_max, options.streams_max, options.half_sent_timeout},
      input_(kTurnInputBytesMax),
      self_(std::make_shared<ConnectionSet*>(this)),
      grace_timer_(loop, [this] { OnGraceOver(); }),
      surplus_timer_(loop, [this] { CloseOldSurplus(); }),
      sweep_timer_(loop, [this] { Sweep(); }) {
  loop_.AddPoller(this);
}

ConnectionSet::~ConnectionSet() {
  open_.clear_and_dispose(std::default_delete<Connection>());
  loop_.RemovePoller(this);
}

void ConnectionSet::Drain(Duration grace, std::function<void()> done) {
  when_drained_.push_back(std::move(done));
  SettleSoon();
  if (std::exchange(draining_, true)) return;
  grace_timer_.StartAfter(grace);
  for (Connection& connection : open_) {
    if (connection.session_ != nullptr) connection.session_->Drain();
  }
}

void ConnectionSet::OnGraceOver() {
  for (Connection& connection : open_) {
    if (calls_ended_ || connection.session_ == nullptr) {
      connection.Close();
    } else {
      connection.session_->EndCalls();
    }
  }
  if (!std::exchange(calls_ended_, true)) grace_timer_.StartAfter(kFinalStatusTime);
}

void ConnectionSet::SettleSoon() {
  if (std::exchange(settle_deferred_, true)) return;
  loop_.Defer([weak = std::weak_ptr(self_)] {
    if (const auto self = weak.lock()) (*self)->Settle();
  });
}

void ConnectionSet::Settle() {
  while (Connection* connection = unsettled_.Take()) {
    if (connection->state_ == Connection::State::kClosed) {
      delete connection;
    } else {
      connection->session_->Settle();
    }
  }
  settle_deferred_ = false;
  if (!open_.empty()) return;
  for (const auto& done : std::exchange(when_drained_, {})) done();
}

void ConnectionSet::Flush() {
  // Connections with more to write wait for the next turn, so that one client cannot hold up the
  // loop.
  List<Connection, UnwrittenTag> batch;
  batch.swap(unwritten_);
  while (Connection* connection = batch.Take()) connection->Write();
  if (ledger_.bytes > ledger_.bytes_max / 2 && !sweep_timer_.running()) {
    sweep_timer_.StartAfter(options_.sweep_interval);
  }
}

}  // namespace bulkhead::net
