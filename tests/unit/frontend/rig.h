#pragma once

#include "daemons/frontend/core.h"
#include "tests/support/fake_port.h"

namespace bulkhead::frontend {

// What a Rig's Core is made from, and so must come before it.
struct Surroundings {
  explicit Surroundings(Config settings) : config(std::move(settings)) {}

  EventLoop loop;
  Config config;
  test::FakePort raft;
  test::FakePort applier;
};

// A front end whose Raft and applier are played by the test.
struct Rig : Surroundings, Core {
  static constexpr ipc::Peer kRaft{ipc::Component::kRaft, 1};
  static constexpr ipc::Peer kApplier{ipc::Component::kApply, 2};

  explicit Rig(const Config& settings = {})
      : Surroundings(settings), Core(loop, config, /*session=*/5, {.simple = true}) {
    loop.AtTurnEnd([this] { OnTurnEnd(); });
    OnAttach(kRaft, raft);
    Lead(1, 1);
    StartApplier();
  }

  template <typename T>
  void Receive(const ipc::Peer& from, const T& header, std::string_view payload = {}) {
    OnMessage(from, {T::kType, {reinterpret_cast<const char*>(&header), sizeof header}, payload});
  }

  void Lead(uint64_t term, uint64_t leader) {
    Receive(kRaft, ipc::Role{.cluster_id = 7, .member_id = 1, .term = term, .leader = leader});
  }

  void StartApplier() {
    applier.sent.clear();
    OnAttach(kApplier, applier);
    Receive(kApplier, ipc::StoreStatus{.applied_term = 1});
  }

  void Turn() {
    loop.Defer([this] { loop.Stop(); });
    loop.Run();
  }
};

}  // namespace bulkhead::frontend
