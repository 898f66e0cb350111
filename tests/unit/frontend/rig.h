#pragma once

#include "daemons/frontend/backend/requests.h"
#include "tests/support/fake_port.h"

namespace bulkhead::frontend {

// A Backend whose Raft and applier are played by the test.
struct Rig {
  static constexpr ipc::Peer kRaft{ipc::Component::kRaft, 1};
  static constexpr ipc::Peer kApplier{ipc::Component::kApply, 2};

  Rig() {
    loop.AtTurnEnd([this] { backend.OnTurnEnd(); });
    backend.OnAttach(kRaft, raft);
    Lead(1, 1);
    StartApplier();
  }

  template <typename T>
  void Receive(const ipc::Peer& from, const T& header, std::string_view payload = {}) {
    backend.OnMessage(from,
                      {T::kType, {reinterpret_cast<const char*>(&header), sizeof header}, payload});
  }

  void Lead(uint64_t term, uint64_t leader) {
    Receive(kRaft, ipc::Role{.cluster_id = 7, .member_id = 1, .term = term, .leader = leader});
  }

  void StartApplier() {
    applier.sent.clear();
    backend.OnAttach(kApplier, applier);
    Receive(kApplier, ipc::StoreStatus{.applied_term = 1});
  }

  void Turn() {
    loop.Defer([this] { loop.Stop(); });
    loop.Run();
  }

  EventLoop loop;
  Config config;
  test::FakePort raft;
  test::FakePort applier;
  Backend backend{loop, config, /*session=*/5};
};

}  // namespace bulkhead::frontend
