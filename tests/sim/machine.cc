#include "tests/sim/machine.h"

#include "tests/sim/cluster.h"
#include "tests/sim/raft_process.h"

namespace bulkhead::sim {

using ipc::Component;

class ModelFrontEnd : public Process {
 public:
  explicit ModelFrontEnd(Cluster& cluster)
      : Process(cluster.simulator(), Component::kApi), checker_(cluster.checker()) {}

  template <typename T>
  uint64_t Send(const T& header, std::string_view payload) {
    if (raft_ != nullptr) raft_->Send(header, {payload});
    return header.request;
  }

  void OnAttach(const ipc::Peer& /*peer*/, ipc::Port& port) override { raft_ = &port; }

  void OnDetach(const ipc::Peer& /*peer*/) override {
    raft_ = nullptr;
    role = {};
  }

  void OnMessage(const ipc::Peer& /*peer*/, const ipc::Message& message) override {
    if (message.type == ipc::Type::kRole) role = message.As<ipc::Role>();
    checker_.Expect(role.member_id != 0, "Role comes before anything else");
    if (message.type != ipc::Type::kResult) return;
    const auto result = message.As<ipc::Result>();
    results[result.request] =
        absl::Status(static_cast<absl::StatusCode>(result.code), std::string(message.payload));
    if (result.kind == ipc::Result::kError) checker_.OnRefused(result.request);
  }

  ipc::Role role{};
  std::map<uint64_t, absl::Status> results;

 private:
  Checker& checker_;
  ipc::Port* raft_ = nullptr;
};

Machine::Machine(Cluster& cluster, Config config)
    : config(std::move(config)),
      cluster_(cluster),
      front_end_(std::make_shared<ModelFrontEnd>(cluster)) {}

Machine::~Machine() = default;

void Machine::Start(Component daemon) {
  Simulator& simulator = cluster_.simulator();
  if (daemon == Component::kRaft && raft_ == nullptr) {
    failure = absl::OkStatus();
    retired = handed_over = false;
    raft_ = std::make_shared<RaftProcess>(cluster_, *this);
  } else if (daemon == Component::kWal && wal_ == nullptr) {
    wal_ = std::make_shared<ModelWal>(simulator, cluster_.checker(), disk);
  } else if (daemon == Component::kApply && applier_ == nullptr) {
    applier_ =
        std::make_shared<ModelApplier>(simulator, cluster_.checker(), store, config.snapshot_count);
  }
  Wire();
}

void Machine::Wire() {
  if (raft_ == nullptr) return;
  for (const auto& other :
       std::initializer_list<std::shared_ptr<Process>>{wal_, applier_, front_end_}) {
    if (other != nullptr) {
      rings_.try_emplace(other->self().component, cluster_.simulator(), raft_, other);
    }
  }
}

void Machine::Kill(Component daemon) {
  rings_.erase(daemon);
  if (daemon == Component::kRaft) {
    rings_.clear();
    raft_.reset();
  } else if (daemon == Component::kWal && wal_ != nullptr) {
    std::exchange(wal_, nullptr)->Crash();
  } else if (daemon == Component::kApply) {
    applier_.reset();
  }
}

void Machine::Start() {
  for (const Component daemon : kDaemons) Start(daemon);
}

void Machine::Kill() {
  for (const Component daemon : kDaemons) Kill(daemon);
}

void Machine::Pause(Component daemon, bool paused) {
  for (const auto& process :
       std::initializer_list<std::shared_ptr<Process>>{raft_, wal_, applier_}) {
    if (process != nullptr && process->self().component == daemon) process->Pause(paused);
  }
}

void Machine::Leave() {
  if (raft_ != nullptr) raft_->Leave();
}

uint64_t Machine::Propose(size_t padding) {
  const uint64_t request = cluster_.NewRequest();
  return front_end_->Send(ipc::Propose{request, role().term},
                          cluster_.checker().NewProposal(request, role().term, padding));
}

uint64_t Machine::ProposeAsApplier() {
  const uint64_t request = cluster_.NewRequest();
  if (applier_ != nullptr) applier_->Propose(request);
  return request;
}

uint64_t Machine::Read() {
  const uint64_t request = cluster_.NewRequest();
  cluster_.checker().OnReadBegun(request);
  return front_end_->Send(ipc::LinearRead{request}, "query");
}

uint64_t Machine::CallLeader() {
  const uint64_t request = cluster_.NewRequest();
  cluster_.checker().OnReadBegun(request);
  return front_end_->Send(ipc::LeaderCall{request}, "query");
}

uint64_t Machine::Administer(const ipcpb::Admin& admin) {
  const uint64_t request = cluster_.NewRequest();
  cluster_.checker().NewProposal(request, role().term, 0);
  return front_end_->Send(ipc::Admin{request, role().term}, admin.SerializeAsString());
}

std::optional<absl::Status> Machine::ResultOf(uint64_t request) const {
  const auto found = front_end_->results.find(request);
  if (found == front_end_->results.end()) return std::nullopt;
  return found->second;
}

const ipc::Role& Machine::role() const { return front_end_->role; }

Index Machine::applied() const { return applier_ == nullptr ? 0 : applier_->applied(); }

}  // namespace bulkhead::sim
