#pragma once

#include <functional>
#include <optional>

#include "daemons/wal/log.h"
#include "shared/ipc/messages.h"
#include "shared/ipc/port.h"

namespace bulkhead::wal {

// Serves Raft from a log. All the Syncs of a turn share one commit.
class Writer : public ipc::Endpoint {
 public:
  // Called once, with the log's first error, after which the writer does and sends nothing.
  using FailureHandler = std::function<void(const absl::Status&)>;

  Writer(Log& log, uint64_t session, FailureHandler on_failure)
      : log_(log), session_(session), on_failure_(std::move(on_failure)) {}

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override;
  void OnDetach(const ipc::Peer& peer) override;
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override;
  void OnTurnEnd() override;

 private:
  // A ReadLog that is being answered. While the ring is full it waits, and so do Raft's later
  // messages, so no more than one entry of it is ever in memory.
  struct Reading {
    ipc::ReadLog left;
    Log::Cursor cursor;
  };

  absl::Status Handle(const ipc::Message& message);
  absl::Status AnswerSyncs();
  absl::Status BeginRead(ipc::ReadLog request);
  absl::Status ContinueRead();
  // Reports an error to `on_failure_`. Returns whether `status` is OK.
  bool Check(const absl::Status& status);

  Log& log_;
  const uint64_t session_;
  const FailureHandler on_failure_;
  bool failed_ = false;
  ipc::Port* raft_ = nullptr;
  std::optional<ipc::Synced>
      pending_ack_;  // The answer to the last Sync, once the batch is committed.
  std::optional<Reading> reading_;
  bool paused_ = false;
};

}  // namespace bulkhead::wal
