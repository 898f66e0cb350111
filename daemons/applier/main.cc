// bulkhead-apply: a member's state machine.
//
// It owns the store directory: keys and their history, leases, the member list and alarms. It reads
// committed entries and linearizable queries from Raft, and other queries from the front ends. It
// writes results and events to the front ends; and progress, snapshots and the leader's lease
// expiries and automatic compactions to Raft.
//
// When it is killed, what it applied since its last flush is lost and its reads under way end. Its
// successor replays those entries from the log before it answers anything, and gives every lease
// its full time again.

#include <unistd.h>

#include "daemons/applier/applier.h"
#include "daemons/applier/heap_trimmer.h"
#include "daemons/applier/memory_budget.h"
#include "daemons/applier/offline/offline.h"
#include "daemons/applier/process_host.h"
#include "daemons/applier/store/format.h"
#include "daemons/applier/store/meter.h"
#include "shared/control/daemon.h"
#include "shared/etcd_files/checksums.h"
#include "shared/metrics/board.h"
#include "shared/priority/kernel.h"

#ifdef ROCKSDB_CRC  // See CMakeLists.txt.
uint32_t ExtendRocksDbCrc(uint32_t crc, const char* bytes, size_t size) asm("__wrap_" ROCKSDB_CRC);
uint32_t ExtendRocksDbCrc(uint32_t crc, const char* bytes, size_t size) {
  return bulkhead::etcd_files::ExtendCrc32c(crc, {bytes, size});
}
#endif

int main(int argc, char** argv) {
  using bulkhead::applier::Applier;
  using bulkhead::applier::DatabaseOptions;
  using bulkhead::applier::ServedMark;

  if (const auto status =
          bulkhead::offline::Serve(argc, argv, bulkhead::applier::OfflineCommands()))
    return *status;
  bulkhead::control::Daemon daemon(argc, argv, bulkhead::ipc::Component::kApply,
                                   {{"store format", bulkhead::applier::kFormatVersion}});
  bulkhead::applier::ProcessHost host(daemon.loop(), [&](const absl::Status& reason) {
    if (absl::IsDataLoss(reason) || absl::IsFailedPrecondition(reason)) daemon.FailMember(reason);
    daemon.Restart(reason);
  });
  const uint64_t budget = bulkhead::applier::StoreMemoryBudget(
      daemon.config().store_memory_bytes, bulkhead::priority::CgroupDirOf(getpid()));
  bulkhead::applier::HeapTrimmer trimmer(host, budget);
  daemon.loop().AtTurnEnd([&] { trimmer.Tick(daemon.loop().now()); });
  daemon.OnLiveSettings(
      [&] { bulkhead::applier::meter::SetSlowLimit(daemon.config().warning_apply_duration); });
  static_assert(sizeof(ServedMark) <= bulkhead::ipc::AppliedState::kOffset);
  auto* const served = static_cast<ServedMark*>(bulkhead::metrics::MapLastingMemory());
  const auto applier = Applier::Open(host, daemon.config(), daemon.session(),
                                     {.database = DatabaseOptions::Within(budget),
                                      .served = served,
                                      .applied = bulkhead::ipc::AppliedState::Map(),
                                      .on_serving = [&] { daemon.ReportReady(); }});
  if (!applier.ok()) host.Fail(applier.status());
  daemon.OnPrepare([&](auto /*replaced*/, const auto& done) { (*applier)->FlushAhead(done); });
  daemon.Run(**applier);
  (*applier)->Stop();
  host.Join();
  return 0;
}
