#pragma once

#include <absl/status/status.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "shared/base/time.h"
#include "shared/net/account.h"
#include "shared/net/list.h"

// How a front end's connections share the member. docs/limits.md gives the rules and their numbers.
namespace bulkhead::frontend {

// Lease renewals and health probes are urgent. They have their own bounds, and never queue behind
// ordinary requests.
enum class Urgency : uint8_t { kOrdinary, kUrgent };

struct Load {
  size_t requests = 0;
  size_t bytes = 0;
};

class Ticket;

// A connection's requests of one urgency. Admission also keeps the totals of all connections in
// this form.
struct ConnectionLoad {
  // Admitted and not yet ended.
  Load open;
  Load running;  // The part of `open` that may go to Raft or the applier.
  net::List<Ticket, ConnectionLoad> waiting;
  // A debt of time: each request that is abandoned while running moves this later.
  TimePoint abandoned_until;
};

// What the front end keeps about a connection, in its net::Account.
struct ConnectionState {
  std::array<ConnectionLoad, 2> loads;
  size_t watchers = 0;
  size_t waiters = 0;
  TimePoint forged_until;  // A debt of time: each forged token moves this later.
};

// A request's state in Admission.
class Ticket : public net::Link<ConnectionLoad> {
 public:
  // A request without an account is the front end's own, and never waits.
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

// Limits how much runs in Raft and the applier at once. Their queues are first come, first served,
// so this is where connections are treated fairly. A busy connection's further requests wait for
// its earlier requests to end. Beyond its share they are shed, which means refused without effect.
class Admission {
 public:
  static constexpr size_t kRequestsMax = 100'000;
  // Well below the unapplied entries at which Raft refuses everyone.
  static constexpr Load kRunningMax{.requests = 2048, .bytes = 32 << 20};
  // What a connection may have running whatever the others have.
  static constexpr Load kRunningFloor{.requests = 16, .bytes = 64 << 10};
  // An abandoned request still costs the member its work, but no longer counts as running. So that
  // cancelling is no way around the limit, each adds to its connection's debt, and a connection
  // with too much debt has its requests shed.
  static constexpr Duration kAbandonCost = std::chrono::milliseconds(1);
  static constexpr Duration kAbandonDebtMax = std::chrono::seconds(4);

  enum class Verdict : uint8_t { kRun, kWait, kShed };

  explicit Admission(size_t bytes_max) : open_max_{kRequestsMax, bytes_max} {}

  // Unless it is shed, Leave must follow.
  Verdict Enter(Ticket& ticket, size_t bytes, TimePoint now);
  void Leave(Ticket& ticket);
  // Call this before Leave if the client did not wait for the answer.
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

// Charges a connection's memory for a request that its handler keeps while waiting for something
// else, such as the check of its caller. Admission does not see such a request.
class RequestCharge {
 public:
  explicit RequestCharge(net::Account* account) : account_(account), charge_(account) {}

  // Fails if the charge grows while the connection is over its share. Earlier checks cannot catch
  // this case: a few bytes of gzip on a stream that is already open pass them all.
  absl::Status Set(size_t bytes);

 private:
  const net::Account* const account_;
  net::Charge charge_;
};

// A bounded number of long-lived things, such as watchers, which connections share.
struct Pool {
  size_t max = 0;
  size_t used = 0;
};

// What one call holds of a pool. It is given back on destruction.
class PoolShare {
 public:
  PoolShare(Pool& pool, net::Account* account, size_t ConnectionState::*counter)
      : pool_(pool),
        connection_(account == nullptr ? &taken_ : &(account->State<ConnectionState>().*counter)) {}
  PoolShare(const PoolShare&) = delete;
  PoolShare& operator=(const PoolShare&) = delete;
  ~PoolShare() { Return(taken_); }

  // Returns false, and takes nothing, if the connection would exceed its share.
  bool Take(size_t count);
  void Return(size_t count);

 private:
  Pool& pool_;
  size_t taken_ = 0;
  size_t* const connection_;
};

}  // namespace bulkhead::frontend
