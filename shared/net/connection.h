#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "shared/loop/event_loop.h"
#include "shared/net/byte_queue.h"
#include "shared/net/list.h"
#include "shared/net/server_options.h"
#include "shared/net/transport.h"

// In each turn of the event loop, a connection takes three steps:
// - It reads from its socket once.
// - Late in the turn it "settles": paused handlers are resumed, and finished handlers are
//   destroyed.
// - At the very end it writes once, without calling any handler.
namespace bulkhead::net {

// Roughly the most that a connection writes in a turn, and so the most that it keeps while its
// socket is full.
inline constexpr size_t kTurnOutputBytesMax = 256 << 10;

// The protocol spoken on a connection.
class Session {
 public:
  virtual ~Session() = default;

  // While this is false the socket is not read. It is asked after each write.
  virtual bool WantsInput() const = 0;
  // The bytes last until it returns.
  virtual void OnInput(std::string_view bytes) = 0;
  virtual void OnInputEnd() = 0;
  // Follows Connection::SettleSoon.
  virtual void Settle() = 0;
  // Follows Connection::WriteSoon, once the socket has room. Fills `out`, which is empty, and
  // returns whether it stopped at kTurnOutputBytesMax. Must not call a handler.
  virtual bool Produce(std::string& out) = 0;

  // Asks the client to go elsewhere, and closes once the open calls have ended.
  virtual void Drain() = 0;
  // Ends the open calls now.
  virtual void EndCalls() = 0;
};

class Connection;
class ConnectionSet;

// Makes a connection's session, once its first bytes have shown which protocol the client speaks.
struct SessionFactories {
  std::unique_ptr<Session> (*http1)(Connection&);
  std::unique_ptr<Session> (*http2)(Connection&);
};

struct OpenTag;
struct SurplusTag;
struct UnsettledTag;
struct UnwrittenTag;

// One accepted socket. It finds out which protocol the client speaks, and moves a session's bytes.
class Connection final : public Link<OpenTag>,
                         public Link<SurplusTag>,
                         public Link<UnsettledTag>,
                         public Link<UnwrittenTag>,
                         private EventLoop::FdHandler {
 public:
  Connection(ConnectionSet& set, Fd socket, Services services, bool surplus);
  ~Connection() override;

  EventLoop& loop() const;
  const ServerOptions& options() const;
  const Services& services() const { return services_; }
  // Whether the session may still be given input.
  bool is_open() const { return state_ == State::kOpen; }
  Account& account() { return account_; }
  // Whether output is waiting for room in the socket.
  bool blocked() const { return transport_.blocked(); }
  bool is_tls() const { return transport_.is_tls(); }
  // The common name of the client's verified certificate, or empty.
  std::string_view common_name() const { return transport_.common_name(); }

  void SettleSoon();
  void WriteSoon();

  // The connection is closed if EndHandshake does not follow BeginHandshake within the handshake
  // timeout.
  void BeginHandshake();
  void EndHandshake();

  // Closes once the session has nothing more to write. It gets no more input.
  void CloseAfterWriting();
  // Drops whatever is unwritten. The session is destroyed later.
  void Close();

 private:
  friend class ConnectionSet;

  enum class State : uint8_t { kOpen, kClosing, kLingering, kClosed };

  void OnReady(uint32_t epoll_events) override;
  void Read();
  void OnChecked();
  void OnCloseTimer();
  void Sniff(std::string_view bytes);
  void Write();
  bool WriteNew();
  void Linger();
  void UpdateEvents();

  ConnectionSet& set_;
  const bool regular_;
  const TimePoint opened_;
  Account account_;
  size_t held_at_sweep_ = 0;
  size_t released_at_sweep_ = 0;
  Transport transport_;
  Services services_;
  State state_ = State::kOpen;
  bool input_ended_ = false;
  uint32_t events_;
  std::string sniffed_;
  Timer close_timer_;
  std::unique_ptr<Session> session_;
};

// Owns a server's connections and the buffers that they share, and runs their turns.
class ConnectionSet final : private EventLoop::Poller {
 public:
  ConnectionSet(EventLoop& loop, const ServerOptions& options, SessionFactories sessions);
  ~ConnectionSet() override;

  void Add(Fd socket, Services services);
  // As Server::Drain. `done` may destroy the set.
  void Drain(Duration grace, std::function<void()> done);
  const Ledger& ledger() const { return ledger_; }

 private:
  friend class Connection;

  void Poll() override {}
  void Flush() override;
  bool PrepareToSleep() override { return unwritten_.empty(); }
  void Awake() override {}

  void SettleSoon();
  void Settle();
  void OnGraceOver();

  // Closes the oldest surplus connection if there are `count_max`. Returns false if all of them are
  // peers.
  bool MakeRoomForSurplus(size_t count_max);
  void CloseOldSurplus();
  void Sweep();

  EventLoop& loop_;
  const ServerOptions options_;
  const SessionFactories sessions_;
  Ledger ledger_;
  std::vector<char> input_;
  std::string output_;
  List<Connection, OpenTag> open_;
  List<Connection, SurplusTag> surplus_;  // Oldest first.
  List<Connection, UnsettledTag> unsettled_;
  List<Connection, UnwrittenTag> unwritten_;
  // Deferred work cannot be cancelled, so it reaches the set through a weak pointer to this.
  std::shared_ptr<ConnectionSet*> self_;
  bool settle_deferred_ = false;
  bool draining_ = false;
  bool calls_ended_ = false;
  Timer grace_timer_;
  Timer surplus_timer_;
  Timer sweep_timer_;
  std::vector<std::function<void()>> when_drained_;
};

inline EventLoop& Connection::loop() const { return set_.loop_; }
inline const ServerOptions& Connection::options() const { return set_.options_; }
inline void Connection::WriteSoon() { set_.unwritten_.Add(*this); }

inline void Connection::SettleSoon() {
  set_.unsettled_.Add(*this);
  if (!set_.settle_deferred_) set_.SettleSoon();
}

}  // namespace bulkhead::net
