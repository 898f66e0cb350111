#pragma once

#include <absl/status/status.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "daemons/frontend/backend/pacer.h"
#include "shared/base/time.h"
#include "shared/net/account.h"
#include "shared/net/list.h"

// How a front end's connections share the member. docs/limits.md gives the rules and their numbers.
namespace bulkhead::frontend {

// Lease renewals and probes are urgent. They are counted apart, and wait behind nothing else.
enum class Urgency : uint8_t { kOrdinary, kUrgent };

struct Load {
  size_t requests = 0;
  size_t bytes = 0;
};

class Ticket;

// One connection's requests of one urgency, or the sums of all connections'.
struct ConnectionLoad {
  Load open;
  Load running;  // Those of the open that do not wait here.
  net::List<Ticket, ConnectionLoad> waiting;
  TimePoint abandoned_until;  // Each request given up while running puts this later.
  Pacer::Connection pace;
};

// What is kept in a connection's account.
struct ConnectionState {
  std::array<ConnectionLoad, 2> loads;
  size_t watchers = 0;
  size_t waiters = 0;
  TimePoint forged_until;  // Each forged token that is verified puts this later.
};

// A request's standing with Admission.
class Ticket : public net::Link<ConnectionLoad> {
 public:
  // Without an account it is the member's own, which never waits.
  Ticket(net::Account* account, Urgency urgency)
      : load_(account == nullptr
                  ? nullptr
                  : &account->State<ConnectionState>().loads[static_cast<size_t>(urgency)]),
        urgency_(urgency) {}

  bool urgent() const { return urgency_ == Urgency::kUrgent; }
  ConnectionLoad* load() const { return load_; }

 private:
  friend class Admission;

  ConnectionLoad* const load_;
  size_t bytes_ = 0;
  const Urgency urgency_;
  bool running_ = false;
};

// Lets only so much run in Raft and the applier, whose queues are first come, first served. The
// rest of a busy connection's requests wait for its own to end, and past its share they are shed.
class Admission {
 public:
  static constexpr size_t kRequestsMax = 100'000;
  // Well below the unapplied entries at which Raft refuses everyone.
  static constexpr Load kRunningMax{.requests = 2048, .bytes = 32 << 20};
  // What a connection may have running whatever the others have.
  static constexpr Load kRunningFloor{.requests = 16, .bytes = 64 << 10};
  // An abandoned request still costs the member its work, but no longer counts as running.
  static constexpr Duration kAbandonCost = std::chrono::milliseconds(1);
  static constexpr Duration kAbandonDebtMax = std::chrono::seconds(4);

  enum class Verdict : uint8_t { kRun, kWait, kShed };

  explicit Admission(size_t bytes_max) : open_max_{kRequestsMax, bytes_max} {}

  // Unless it is shed, Leave must follow.
  Verdict Enter(Ticket& ticket, size_t bytes, TimePoint now);
  void Leave(Ticket& ticket);
  // Before Leave, for one whose client did not wait for the answer.
  static void NoteAbandoned(const Ticket& ticket, TimePoint now);
  // After Leave: the next ticket of the same connection that may now run, or null.
  Ticket* Release(const Ticket& left);

 private:
  ConnectionLoad& SumsFor(const Ticket& ticket) {
    return sums_[static_cast<size_t>(ticket.urgency_)];
  }
  bool MayRun(const Ticket& ticket);
  void Run(Ticket& ticket);

  const Load open_max_;
  std::array<ConnectionLoad, 2> sums_;
};

// The errors of a request that was shed, and so has had no effect.
absl::Status Shed();
absl::Status ShedWrite();

// A request that a handler keeps while it waits for something else, such as the applier's word on
// its caller. Admission does not see it, so it counts against its connection's memory.
class RequestCharge {
 public:
  explicit RequestCharge(net::Account* account) : account_(account), charge_(account) {}

  // Fails if it grows while the connection has had its share. A few bytes of gzip on a stream that
  // is already open pass every earlier check.
  absl::Status Set(size_t bytes);

 private:
  const net::Account* const account_;
  net::Charge charge_;
};

// Things that a connection keeps for long, such as watchers.
struct Pool {
  size_t max = 0;
  size_t used = 0;
};

// One call's part of a pool, which it gives back when it is destroyed.
class PoolShare {
 public:
  PoolShare(Pool& pool, net::Account* account, size_t ConnectionState::*counter)
      : pool_(pool),
        connection_(account == nullptr ? &taken_ : &(account->State<ConnectionState>().*counter)) {}
  PoolShare(const PoolShare&) = delete;
  PoolShare& operator=(const PoolShare&) = delete;
  ~PoolShare() { Return(taken_); }

  // Fails if it would pass the connection's share.
  bool Take(size_t count);
  void Return(size_t count);

 private:
  Pool& pool_;
  size_t taken_ = 0;
  size_t* const connection_;
};

}  // namespace bulkhead::frontend
