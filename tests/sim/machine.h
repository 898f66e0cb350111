#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daemons/raft/node.h"
#include "proto/bulkhead/ipc.pb.h"
#include "tests/sim/model_applier.h"
#include "tests/sim/model_wal.h"

namespace bulkhead::sim {

class Cluster;
class RaftProcess;
class ModelFrontEnd;

inline constexpr std::array kDaemons = {ipc::Component::kRaft, ipc::Component::kWal,
                                        ipc::Component::kApply};

// One member: the real Raft node between a model WAL writer, applier and front end.
class Machine {
 public:
  Machine(Cluster& cluster, Config config);
  ~Machine();

  // Each does nothing if it is done already.
  void Start(ipc::Component daemon);
  void Kill(ipc::Component daemon);
  void Start();
  void Kill();
  void Pause(ipc::Component daemon, bool paused);
  void Leave();

  // Each returns a request's id, and does nothing more if Raft is away.
  uint64_t Propose(size_t padding = 0);
  uint64_t ProposeAsApplier();
  uint64_t Read();
  uint64_t CallLeader();
  uint64_t Administer(const ipcpb::Admin& admin);
  // What Raft answered, if it has.
  std::optional<absl::Status> ResultOf(uint64_t request) const;

  const std::string& url() const { return config.initial_advertise_peer_urls.front(); }
  // As its front end last heard. All zero while Raft is away.
  const ipc::Role& role() const;
  bool leads() const { return role().member_id != 0 && role().leader == role().member_id; }
  Index applied() const;
  // Null while it is down.
  const std::shared_ptr<RaftProcess>& raft() const { return raft_; }

  Config config;
  Disk disk;
  StoreFiles store;
  int side = 0;  // Machines on different sides cannot talk.
  // Why the member stopped by itself. Start clears these.
  absl::Status failure;
  bool retired = false;
  bool handed_over = false;

 private:
  void Wire();

  Cluster& cluster_;
  std::shared_ptr<RaftProcess> raft_;
  std::shared_ptr<ModelWal> wal_;
  std::shared_ptr<ModelApplier> applier_;
  std::shared_ptr<ModelFrontEnd> front_end_;
  std::map<ipc::Component, Rings> rings_;  // Between Raft and each of the others.
};

}  // namespace bulkhead::sim
