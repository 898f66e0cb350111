#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "daemons/wal/log.h"
#include "daemons/wal/writer.h"
#include "proto/bulkhead/ipc.pb.h"
#include "shared/base/check.h"
#include "tests/support/fake_port.h"

namespace bulkhead::wal {

// Runs its job when the test says so.
class ManualBackground : public Background {
 public:
  void Run(Job job, Done done) override {
    CHECK(idle());
    job_ = std::move(job);
    done_ = std::move(done);
  }

  bool idle() const { return job_ == nullptr; }

  void RunOne() {
    if (idle()) return;
    const absl::Status status = std::exchange(job_, nullptr)();
    std::exchange(done_, nullptr)(status);
  }

 private:
  Job job_;
  Done done_;
};

// One run of the WAL writer, with a test in Raft's place. Destroying it is a crash.
class Rig {
 public:
  static constexpr uint64_t kSession = 77;

  Rig(Directory& directory, const LogOptions& options) {
    auto opened = Log::Open(directory, background, options);
    failure = opened.status();
    if (!failure.ok()) return;
    log = std::move(*opened);
    writer_ = std::make_unique<Writer>(*log, kSession, [this](const absl::Status& status) {
      CHECK(failure.ok());
      failure = status;
    });
    AttachNewRaft();
  }

  // Fills in `state`, unless the writer fails.
  void AttachNewRaft() {
    if (raft_.session != 0) writer_->OnDetach(raft_);
    ++raft_.session;
    port = {};
    writer_->OnAttach(raft_, port);
    if (!failure.ok()) return;
    CHECK(port.sent.size() == 1 && port.sent[0].type == ipc::Type::kLogState);
    CHECK(state.ParseFromString(port.sent[0].payload));
    port.sent.clear();
  }

  template <typename T>
  void Send(const T& header, std::string_view payload = {}) {
    const std::string_view bytes(reinterpret_cast<const char*>(&header),
                                 std::is_empty_v<T> ? 0 : sizeof header);
    writer_->OnMessage(raft_, {T::kType, bytes, payload});
  }

  void EndTurn() { writer_->OnTurnEnd(); }

  ManualBackground background;
  std::unique_ptr<Log> log;
  test::FakePort port;
  ipcpb::LogState state;
  absl::Status failure;

 private:
  std::unique_ptr<Writer> writer_;
  ipc::Peer raft_{.component = ipc::Component::kRaft};
};

}  // namespace bulkhead::wal
