// bulkhead-wal, the WAL writer.
//
// Owns the files in the WAL directory that end in ".seg" or ".tmp": the Raft log, with the member's
// identity, hard state and mark. Takes records and requests from Raft, and sends back the log's
// state, acknowledgements and old entries. It never looks inside a payload.
//
// When it is killed, some prefix of what it was sent has taken effect, including all that it
// acknowledged. Its successor makes that prefix durable and reports it, and Raft sends the rest
// again. A failed write or sync ends the process in the same way. Damaged files stop the member.

#include <thread>

#include "daemons/wal/format.h"
#include "daemons/wal/log.h"
#include "daemons/wal/offline.h"
#include "daemons/wal/posix_directory.h"
#include "daemons/wal/writer.h"
#include "shared/base/log.h"
#include "shared/base/random.h"
#include "shared/control/daemon.h"

namespace bulkhead::wal {
namespace {

// Jobs come once a segment, so each gets a thread of its own.
class ThreadBackground : public Background {
 public:
  explicit ThreadBackground(EventLoop& loop) : loop_(loop) {}

  void Run(Job job, Done done) override {
    thread_ = std::jthread([&loop = loop_, job = std::move(job), done = std::move(done)] {
      loop.Post([done, status = job()] { done(status); });
    });
  }

 private:
  EventLoop& loop_;
  std::jthread thread_;
};

int Main(int argc, char** argv) {
  if (const auto status = offline::Serve(argc, argv, OfflineCommands())) return *status;
  control::Daemon daemon(argc, argv, ipc::Component::kWal, {{"log format", kFormatVersion}});
  const Config& config = daemon.config();
  const auto exit_on_error = [&daemon](const absl::Status& status) {
    if (absl::IsDataLoss(status)) daemon.FailMember(status);
    if (!status.ok()) daemon.Restart(status);
  };

  const auto directory = OpenPosixDirectory(
      config.wal_dir, config.unsafe_no_fsync ? Durability::kUnsafe : Durability::kSynced);
  exit_on_error(directory.status());
  ThreadBackground background(daemon.loop());
  const auto opened = Log::Open(**directory, background,
                                {.seed = RandomId(), .writes_receipts = !config.unsafe_no_fsync});
  exit_on_error(opened.status());
  Log& wal = **opened;
  log::Info("opened the log", {{"wal-dir", config.wal_dir},
                               {"mark-index", wal.contents().mark_index()},
                               {"last-index", wal.contents().last_index()}});

  Writer writer(wal, daemon.session(), exit_on_error);
  daemon.ReportReady();
  daemon.Run(writer);
  exit_on_error(wal.Seal());
  return 0;
}

}  // namespace
}  // namespace bulkhead::wal

int main(int argc, char** argv) { return bulkhead::wal::Main(argc, argv); }
