#pragma once

#include <map>
#include <optional>
#include <string>

#include "shared/ipc/messages.h"
#include "tests/sim/checker.h"
#include "tests/sim/simulator.h"

namespace bulkhead::sim {

// The checker knows what each entry was, so a store need only say how far it has come.
struct StoreContents {
  Index index = 0;
  Term term = 0;
  std::string membership;
};

// What outlives an applier.
struct StoreFiles {
  StoreContents flushed;
  uint64_t snapshots_installed = 0;
};

// An applier that reports all that it is given to the checker. When it dies, it goes back to its
// last flush.
class ModelApplier : public Process {
 public:
  ModelApplier(Simulator& simulator, Checker& checker, StoreFiles& files, uint64_t flush_every)
      : Process(simulator, ipc::Component::kApply),
        checker_(checker),
        files_(files),
        flush_every_(flush_every),
        store_(files.flushed) {}

  Index applied() const { return store_.index; }
  // As when a lease expires. Does nothing while Raft is away.
  void Propose(uint64_t request);

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override;
  void OnDetach(const ipc::Peer& peer) override;
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override;

 private:
  // A snapshot is its membership, in pieces.
  struct Transfer {
    uint64_t id = 0;
    StoreContents contents;
    uint64_t chunks = 0;
  };

  void ReportStore(uint64_t transfer);
  void OnEntry(const ipc::Entry& header, std::string_view payload);
  void OnQuery(const ipc::RoutedQuery& query);
  void OnPull(uint64_t id);
  void OnChunk(const ipc::InstallChunk& chunk, std::string_view payload);

  Checker& checker_;
  StoreFiles& files_;
  const uint64_t flush_every_;
  StoreContents store_;
  ipc::Port* raft_ = nullptr;
  ipc::Role role_{};
  std::map<uint64_t, Transfer> views_;
  std::optional<Transfer> staged_;
};

}  // namespace bulkhead::sim
