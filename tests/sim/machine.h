#pragma once

#include <array>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/bulkhead/peer.pb.h"
#include "tests/sim/applier_process.h"
#include "tests/sim/wal_process.h"

namespace etcdserverpb {
class InternalRaftRequest;
}
namespace ipcpb {
class Admin;
class Query;
}  // namespace ipcpb

namespace bulkhead::sim {

class Cluster;
class FrontEndProcess;
class RaftProcess;
class Subscriber;

inline constexpr std::array kDaemons = {ipc::Component::kRaft, ipc::Component::kWal,
                                        ipc::Component::kApply, ipc::Component::kApi};

// One member: its four daemons, their disks, and its clients. It plays the supervisor.
class Machine {
 public:
  Machine(Cluster& cluster, Config config);
  ~Machine();

  // Each does nothing if it is done already.
  void Start(ipc::Component daemon);
  void Kill(ipc::Component daemon);
  void Start();
  void Kill();
  void LosePower();
  // Kills it, and empties its data directory.
  void Empty();
  // As when the applier finds damage, and is restarted.
  void DamageStore();
  void Pause(ipc::Component daemon, bool paused);
  void Leave();
  // For a daemon that exits by itself.
  void RestartSoon(Process& process);

  // Each returns the number of an operation, which goes nowhere if the front end is down.
  uint64_t Write(const etcdserverpb::InternalRaftRequest& request);
  uint64_t Read(bool linearizable = true, int64_t revision = 0);
  uint64_t Renew(int64_t lease);
  uint64_t Administer(ipcpb::Admin admin);
  // A put, and a question that only the leader can answer.
  uint64_t Propose(size_t padding = 0);
  uint64_t CallLeader();
  uint64_t ProposeAsApplier();
  std::optional<absl::Status> ResultOf(uint64_t operation) const;

  // The client that watches every key through this member.
  void SetSubscriberReading(bool reading);
  void SetSubscriberAway(bool away);
  void RewindSubscriber(int64_t revision);
  void AskForProgress();
  bool SubscriberCaughtUp() const;

  // A call by a client whose right may have gone.
  void SendStranger();

  const std::string& url() const { return config.initial_advertise_peer_urls.front(); }
  // As its front end last heard. All zero while that or Raft is down.
  ipc::Role role() const;
  bool leads() const { return role().member_id != 0 && role().leader == role().member_id; }
  Index applied() const;
  // As its disk holds it.
  peerpb::Identity identity() const;
  // Null while it is down.
  RaftProcess* raft() const;
  bool CanSendTo(const Machine& other) const {
    return side == other.side && !cannot_reach.contains(&other);
  }

  Config config;
  Disk disk;
  StoreFiles store;
  RingShape rings;
  int side = 0;                           // Machines on different sides cannot talk.
  std::set<const Machine*> cannot_reach;  // But they can reach this one.
  // A connection to one of these stalls for good at its first large message.
  std::set<const Machine*> sends_only_small_to;
  int times_emptied = 0;
  // Why the member stopped by itself. Start clears these.
  absl::Status failure;
  bool retired = false;
  bool handed_over = false;

 private:
  Process*& running(ipc::Component daemon) { return running_[static_cast<size_t>(daemon)]; }
  template <typename T>
  T* Running(ipc::Component daemon) const {
    return static_cast<T*>(running_[static_cast<size_t>(daemon)]);
  }
  FrontEndProcess* front_end() const;
  std::unique_ptr<Process> Spawn(ipc::Component daemon);

  Cluster& cluster_;
  std::unique_ptr<Subscriber> subscriber_;
  std::shared_ptr<MemberMemory> memory_ = std::make_shared<MemberMemory>();
  std::array<Process*, kDaemons.size()> running_{};
  std::vector<std::unique_ptr<Process>> processes_;  // The dead too.
};

}  // namespace bulkhead::sim
