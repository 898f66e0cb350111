#pragma once

#include <map>
#include <string_view>

#include "daemons/raft/core/core.h"
#include "daemons/raft/member/environment.h"
#include "shared/config/config.h"
#include "shared/ipc/port.h"

namespace bulkhead::raft {

// The daemons that are attached now.
struct Ports {
  ipc::Port* wal = nullptr;
  ipc::Port* applier = nullptr;
  std::map<uint64_t, ipc::Port*> front_ends;  // By session.
};

// A request of some member's front end. The applier's proposals have session 0.
struct Requester {
  MemberId member{};
  uint64_t session = 0;
  uint64_t request = 0;
};

// What the parts of a running member share.
struct Context {
  MemberId self() const { return core.self(); }
  TimePoint now() const { return core.now(); }

  // Null outside etcd mode. Until a joiner's log lists it, this is as it found the cluster.
  const logpb::EtcdMode* etcd_mode() const;

  // Ends a request with a response if `code` is 0, or else an error's text.
  void Answer(const Requester& requester, uint64_t code, std::string_view payload) const;
  void Refuse(const Requester& requester, const absl::Status& status) const;

  const Config& config;
  Host& host;
  Network& network;
  const Ports& ports;
  Log& log;
  Core& core;
  const peerpb::Identity& identity;
};

// A daemon that has died is given this many stall timeouts to come back.
inline constexpr int kRestartGrace = 5;

// Slow work is held against a member for this many stall timeouts after it has finished.
inline constexpr int kSlownessMemory = 5;

// How long the oldest unfinished work of the disk or the applier has waited.
struct Wait {
  // Whether the member is a poor choice to lead. The margin keeps members that are all equally slow
  // from handing over to each other.
  bool Slow(Duration stall_timeout) const {
    return current > stall_timeout / 2 ||
           (last > stall_timeout / 2 && since_last < kSlownessMemory * stall_timeout);
  }
  bool Stalled(Duration stall_timeout) const {
    return current > stall_timeout * (restarting ? kRestartGrace : 1);
  }

  Duration current{};
  Duration last{};  // Of the last work that finished.
  Duration since_last{};
  bool restarting = false;
  Index index{};  // An entry that is held up.
};

}  // namespace bulkhead::raft
